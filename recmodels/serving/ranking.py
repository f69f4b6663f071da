"""The one path from scores to ranked lists. Evaluation, `recommend` and the Python API all go through it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.nn.ragged import concat_ranges
from recmodels.progress import track
from recmodels.recommender import Recommender

# `top_k` masks a copy of about this many scores at a time, and reuses the memory for the next rows.
SCORES_PER_SLICE = 1 << 21
# A long row is searched in two steps: for its best groups of this many items, and then within those.
GROUP_SIZE = 32


@dataclass(frozen=True)
class Ranking:
    """The lists of a block of users, end to end and each from its best item down. Every field is (entries,)."""

    # The user's position in the block.
    row: Tensor
    # It counts from 0 within each list.
    rank: Tensor
    item: Tensor
    # The model's own score. Clamping or a sigmoid could tie the best items, so they come after the ranking.
    score: Tensor


@dataclass(frozen=True)
class GroupCaps:
    """Limits how many items of each group, such as a category, one list may have.

    An item may be in several groups, and then counts towards each. One that is in none is not limited.

    Example:
        >>> caps = GroupCaps(item=torch.tensor([0, 1, 2]), group=torch.tensor([0, 0, 1]), limit=torch.tensor([1, 1]))
        >>> top_k(torch.tensor([[0.8, 0.9, 0.1]]), 2, caps=caps).item
        tensor([1, 2])
    """

    # These two are (memberships,), and no pair is repeated.
    item: Tensor
    group: Tensor
    # (groups,) Each is at least 1.
    limit: Tensor

    @cached_property
    def items_by_group(self) -> Histories:
        """The items of each group."""
        return Histories.from_pairs(self.group, self.item, len(self.limit))

    def groups_of(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (memberships,) groups of some items, and for each the position of its item among those."""
        ordered_items, groups = self._by_item
        starts, ends = (torch.searchsorted(ordered_items, items, right=right) for right in (False, True))
        entries, positions = concat_ranges(starts, ends - starts)
        return groups[entries], positions

    @cached_property
    def _by_item(self) -> tuple[Tensor, Tensor]:
        items, order = self.item.sort(stable=True)
        return items, self.group[order]


def predict_pairs(recommender: Recommender, users: Tensor, items: Tensor) -> NDArray[np.float64]:
    """Return the probability or rating of each pair in two (pairs,) tensors of indexes."""
    scores = _checked(recommender, "score_pairs", recommender.score_pairs(users, items), (len(users),))
    return to_predictions(recommender, scores)


def to_predictions(recommender: Recommender, scores: Tensor) -> NDArray[np.float64]:
    """Convert scores to the probabilities or ratings that users are shown."""
    return recommender.task.to_predictions(scores.double(), recommender.features).numpy()


def score_blocks(
    recommender: Recommender, histories: Histories, users: Tensor, label: str
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the users in blocks, each with its (block, items) scores.

    Args:
        recommender: A fitted model.
        histories: The histories of all users.
        users: The (users,) indexes to score.
        label: What the progress report calls the work.
    """
    n_items = recommender.features.n_items
    block_size = recommender.task.users_per_block(n_items)
    for start in track(range(0, len(users), block_size), label, "blocks of users"):
        block = users[start : start + block_size]
        scores = recommender.score_items(histories.select(block))
        yield block, _checked(recommender, "score_items", scores, (len(block), n_items))


def top_k(
    scores: Tensor,
    k: int,
    excluded: Histories | Tensor | None = None,
    with_ties: bool = False,
    candidates: Tensor | None = None,
    last_among_ties: Histories | None = None,
    caps: GroupCaps | None = None,
) -> Ranking:
    """Rank the best k items of each row. Equal scores are ordered by item index, so every machine agrees.

    Args:
        scores: A (users, items) tensor, which is left as it is.
        k: The length of each list. A list is shorter if too few items are left.
        excluded: What must not be listed: each user's items, or a boolean (users, items) or (items,) tensor.
        with_ties: Whether to also list the items that tie with the last one.
        candidates: An (items,) mask of the items that may be listed, if that is not all.
        last_among_ties: Each user's distinct items that go behind all others of the same score.
        caps: Limits on groups of items. An item is passed over once a group of its is full, and the list goes on to
            k. The two arguments about ties do not apply then.

    Example:
        >>> top_k(torch.tensor([[0.1, 0.9, 0.5, 0.5]]), 2, torch.tensor([False, True, False, False])).item
        tensor([2, 3])
    """
    if k < 1:
        raise ModelError(f"top must be at least 1, got {k}.\nAsk for one item or more.")
    rows, items = [], []
    for users, masked in _masked_slices(scores, excluded, candidates):
        if caps:
            row, item = _best_within_caps(masked, k, caps)
        else:
            row, item = _contenders(masked, k, with_ties, last_among_ties and last_among_ties.select(users))
        rows.append(users[row])
        items.append(item)
    row, item = torch.cat(rows), torch.cat(items)
    score = scores[row, item]
    by_score = score.argsort(descending=True, stable=True)
    order = by_score[row[by_score].argsort(stable=True)]
    row = row[order]
    rank = torch.arange(len(row)) - torch.searchsorted(row, row)
    kept = torch.ones_like(row, dtype=torch.bool) if with_ties else rank < k
    return Ranking(row[kept], rank[kept], item[order[kept]], score[order[kept]])


def _masked_slices(
    scores: Tensor, excluded: Histories | Tensor | None, candidates: Tensor | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield some rows at a time, with a copy of their scores that is -inf exactly where nothing may be listed.

    The copy is padded to a whole number of groups, and the next one overwrites it.
    """
    n_users, n_items = scores.shape
    width = n_items + -n_items % GROUP_SIZE
    buffer = scores.new_full((min(n_users, max(1, SCORES_PER_SLICE // width)), width), -torch.inf)
    # The floor keeps an item that the model itself scores -inf, and the ceiling removes what is no candidate.
    floor = torch.finfo(scores.dtype).min
    ceiling = None if candidates is None else torch.where(candidates, torch.inf, -torch.inf).to(scores.dtype)
    for start in range(0, n_users, len(buffer)):
        users = torch.arange(start, min(start + len(buffer), n_users))
        masked = torch.clamp(scores[start : start + len(users)], min=floor, out=buffer[: len(users), :n_items])
        if ceiling is not None:
            masked.clamp_(max=ceiling)
        if isinstance(excluded, Histories):
            seen = excluded.select(users)
            masked[seen.rows, seen.items] = -torch.inf
        elif excluded is not None:
            masked.masked_fill_(excluded.expand_as(scores)[start : start + len(users)], -torch.inf)
        yield users, buffer[: len(users)]


def _contenders(masked: Tensor, k: int, with_ties: bool, last: Histories | None) -> tuple[Tensor, Tensor]:
    """Return the (entries,) rows and items that can be among the best k, in the order that breaks ties."""
    late_row = late_item = torch.arange(0)
    if last is not None:
        # These are taken out, and appended to the best k of the others.
        is_allowed = masked[last.rows, last.items] > -torch.inf
        late_row, late_item = last.rows[is_allowed], last.items[is_allowed]
        masked[late_row, late_item] = -torch.inf
    best = _best_columns_by_groups(masked, min(k, masked.shape[1]))
    values = masked.gather(1, best)
    if with_ties:
        lowest = values.amin(dim=1, keepdim=True).clamp(min=torch.finfo(masked.dtype).min)
        row, item = (masked >= lowest).nonzero(as_tuple=True)
    else:
        row, position = (values > -torch.inf).nonzero(as_tuple=True)
        item = best[row, position]
    return torch.cat([row, late_row]), torch.cat([item, late_item])


def _best_within_caps(masked: Tensor, k: int, caps: GroupCaps) -> tuple[Tensor, Tensor]:
    """Take each row's best item k times, and mask a group when it is full. Return the (entries,) rows and items."""
    counts = torch.zeros(len(masked), len(caps.limit), dtype=torch.int32)
    by_block = masked.view(len(masked), -1, GROUP_SIZE)
    rows, items = [], []
    for _ in range(k):
        # The maxima are vectorised and argmax is not, so it is given few values. It takes the first of a tie.
        highest, block = by_block.amax(dim=2).max(dim=1)
        row = (highest > -torch.inf).nonzero().flatten()
        item = block[row] * GROUP_SIZE + by_block[row, block[row]].argmax(dim=1)
        rows.append(row)
        items.append(item)
        if not len(row):
            break
        masked[row, item] = -torch.inf
        group, position = caps.groups_of(item)
        row = row[position]
        counts[row, group] += 1
        if (is_full := counts[row, group] == caps.limit[group]).any():
            full = caps.items_by_group.select(group[is_full])
            masked[row[is_full][full.rows], full.items] = -torch.inf
    return torch.cat(rows), torch.cat(items)


def _best_columns_by_groups(values: Tensor, k: int) -> Tensor:
    """Return what `_best_columns` does, with one vectorised pass over a long row in place of a partial sort."""
    n_rows, n_groups = len(values), values.shape[1] // GROUP_SIZE
    if n_groups < 2 * k:
        return _best_columns(values, k)
    # The best k columns lie in the k groups with the highest maxima.
    groups = _best_columns(values.view(n_rows, n_groups, GROUP_SIZE).amax(dim=2), k)
    columns = (groups[:, :, None] * GROUP_SIZE + torch.arange(GROUP_SIZE)).flatten(1)
    return columns.gather(1, _best_columns(values.gather(1, columns), k))


def _best_columns(values: Tensor, k: int) -> Tensor:
    """Return the (rows, k) columns of each row's highest values in ascending order. The first of a tie is taken."""
    highest, columns = values.topk(min(k + 1, values.shape[1]), dim=1)
    columns, threshold = columns[:, :k].sort(dim=1).values, highest[:, k - 1 : k]
    # torch takes any columns of a tie, which matters only where the tie goes past the k-th.
    tied_rows = (highest[:, k:] == threshold).any(dim=1).nonzero().flatten()
    if len(tied_rows):
        values, threshold = values[tied_rows], threshold[tied_rows]
        places = (highest[tied_rows, :k] == threshold).sum(dim=1, keepdim=True)
        is_tied = values == threshold
        is_taken = (values > threshold) | (is_tied & (is_tied.cumsum(dim=1, dtype=torch.int32) <= places))
        columns[tied_rows] = is_taken.nonzero()[:, 1].view(-1, k)
    return columns


def _checked(recommender: Recommender, method: str, returned: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bring what a model returned to the CPU as floats, and refuse the wrong shape or a NaN."""
    name = f"{type(recommender).__name__}.{method}"
    if getattr(returned, "shape", None) != shape:
        found = f"shape {tuple(returned.shape)}" if hasattr(returned, "shape") else f"a {type(returned).__name__}"
        raise ModelError(f"{name} returned {found}.\nReturn a tensor or an array of shape {shape}.")
    scores = torch.as_tensor(returned).detach().cpu()
    if scores.dtype not in (torch.float32, torch.float64):
        scores = scores.double()
    # A NaN carries through the maximum, which needs no mask as large as the scores.
    if scores.numel() and scores.amax().isnan():
        raise ModelError(f"{name} returned NaN.\nGive every pair a score, including users and items without rows.")
    return scores
