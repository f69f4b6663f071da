"""The one path from scores to ranked lists. Evaluation, `recommend` and the Python API all go through it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.nn.ragged import offsets_of
from recmodels.progress import track
from recmodels.recommender import Recommender
from recmodels.serving.dot_products import GROUP_SIZE, DotProducts, ItemsByLength, tile_size
from recmodels.serving.shortlists import HasShortlists, Shortlists

# `top_k` masks a copy of about this many scores at a time, and reuses the memory for the next rows.
SCORES_PER_SLICE = 1 << 21
# Dot products are searched where the catalogue has this many tiles, and there are enough users to repay sorting it.
MIN_TILES, MIN_USERS_TO_SEARCH = 4, 256
# The search gets this many users at a time. Where it cannot serve them, this many scores are computed at a time.
USERS_PER_SEARCH, SCORES_PER_PRODUCT = 2048, 1 << 24

# The (users, items) scores of a block of users, in any of the forms that `top_k` ranks.
Scores = Tensor | DotProducts | Shortlists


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
        >>> caps = GroupCaps(members=[np.array([0, 1]), np.array([2])], limit=[1, 1])
        >>> top_k(torch.tensor([[0.8, 0.9, 0.1]]), 2, caps=caps).item
        tensor([1, 2])
    """

    # The distinct items of each group, and how many of them a list may have, which is at least 1.
    members: Sequence[NDArray[np.integer]]
    limit: Sequence[int]

    def best(self, masked: NDArray[np.floating], k: int) -> NDArray[np.int64]:
        """Take the best item k times from (items,) scores, which are overwritten, and mask each group that is full."""
        listed: list[int] = []
        counts = Counter[int]()
        # argmax takes the first of a tie.
        while len(listed) < k and masked[item := int(masked.argmax())] > -np.inf:
            listed.append(item)
            masked[item] = -np.inf
            for group in self._groups_of.get(item, ()):
                counts[group] += 1
                if counts[group] == self.limit[group]:
                    masked[self.members[group]] = -np.inf
        return np.array(listed, np.int64)

    @cached_property
    def _groups_of(self) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for group, items in enumerate(self.members):
            for item in items.tolist():
                groups.setdefault(item, []).append(group)
        return groups


def predict_pairs(recommender: Recommender, users: Tensor, items: Tensor) -> NDArray[np.float64]:
    """Return the probability or rating of each pair in two (pairs,) tensors of indexes."""
    scores = _checked(recommender, "score_pairs", recommender.score_pairs(users, items), (len(users),))
    return to_predictions(recommender, scores.cpu())


def to_predictions(recommender: Recommender, scores: Tensor) -> NDArray[np.float64]:
    """Convert scores to the probabilities or ratings that users are shown."""
    return recommender.task.to_predictions(scores.double(), recommender.features).numpy()


def score_blocks(
    recommender: Recommender, histories: Histories, users: Tensor, label: str
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the users in blocks, each with its (block, items) scores on the CPU.

    Args:
        recommender: A fitted model.
        histories: The histories of all users.
        users: The (users,) indexes to score.
        label: What the progress report calls the work.
    """
    for block, scores in _scores_on_device(recommender, histories, users, label):
        yield block, scores.cpu()


def blocks_to_rank(
    recommender: Recommender, histories: Histories, users: Tensor, label: str
) -> Iterator[tuple[Tensor, Scores]]:
    """Do what `score_blocks` does, with the scores in the form in which `top_k` ranks them fastest.

    Scores on a GPU stay there. On a CPU, those of a dot-product model with a large catalogue are left uncomputed.
    On any device, so are those that a model leaves out of its shortlists.
    """
    is_large = len(users) >= MIN_USERS_TO_SEARCH and recommender.features.n_items >= MIN_TILES * tile_size(1)
    if is_large and _gives_shortlists(recommender, histories.select(users[:1])):
        for block in track(users.split(USERS_PER_SEARCH), label, "blocks of users"):
            yield block, _shortlists(recommender, histories.select(block))
        return
    items = _searchable_item_vectors(recommender, histories.select(users[:1])) if is_large else None
    if items is None:
        yield from _scores_on_device(recommender, histories, users, label)
        return
    by_length = ItemsByLength.from_vectors(items)
    for block in track(users.split(USERS_PER_SEARCH), label, "blocks of users"):
        both = recommender.user_item_vectors(histories.select(block))
        assert both is not None
        vectors = _checked(recommender, "user_item_vectors", both[0], (len(block), items.shape[1])).to(items)
        if vectors.norm().isfinite():
            yield block, DotProducts(vectors, items, by_length)
        else:
            yield from _scores_on_device(recommender, histories, block, label)


def _scores_on_device(
    recommender: Recommender, histories: Histories, users: Tensor, label: str
) -> Iterator[tuple[Tensor, Tensor]]:
    block_size = recommender.task.users_per_block(recommender.features.n_items)
    for start in track(range(0, len(users), block_size), label, "blocks of users"):
        block = users[start : start + block_size]
        yield block, _score_items(recommender, histories.select(block))


def _score_items(recommender: Recommender, histories: Histories) -> Tensor:
    shape = (len(histories), recommender.features.n_items)
    return _checked(recommender, "score_items", recommender.score_items(histories), shape)


def _matches_scores(recommender: Recommender, method: str) -> bool:
    """Tell whether a class has this method. One that it inherits no longer gives the scores if it changes those."""
    classes = (vars(base) for base in type(recommender).__mro__)
    return method in next(methods for methods in classes if methods.keys() & {"score_items", method})


def _gives_shortlists(recommender: Recommender, history: Histories) -> bool:
    has_method = _matches_scores(recommender, "shortlists")
    return has_method and cast(HasShortlists, recommender).shortlists(history) is not None


def _shortlists(recommender: Recommender, histories: Histories) -> Shortlists:
    highest = cast(HasShortlists, recommender).shortlists(histories)
    assert highest is not None
    values = _checked(recommender, "shortlists", highest.value, (len(highest.row),))
    return Shortlists(
        highest.with_values(values).to(torch.device("cpu")), histories, partial(_score_items, recommender)
    )


def _searchable_item_vectors(recommender: Recommender, history: Histories) -> Tensor | None:
    """Return the model's (items, width) vectors, if its scores are their dot products and they suit the search."""
    both = recommender.user_item_vectors(history) if _matches_scores(recommender, "user_item_vectors") else None
    if both is None:
        return None
    items = torch.as_tensor(both[1]).detach()
    is_catalogue = items.dim() == 2 and len(items) == recommender.features.n_items
    return items if is_catalogue and items.is_cpu and items.dtype == torch.float32 and items.norm().isfinite() else None


def top_k(
    scores: Scores,
    k: int,
    excluded: Histories | Tensor | None = None,
    with_ties: bool = False,
    candidates: Tensor | None = None,
    last_among_ties: Histories | None = None,
    caps: GroupCaps | None = None,
) -> Ranking:
    """Rank the best k items of each row. Equal scores are ordered by item index, so every machine agrees.

    Args:
        scores: A (users, items) tensor on any device, which is left as it is. All else is on the CPU, as is the result.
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
    if not isinstance(scores, Tensor):
        row, item, score = _best_by_search(scores, k, excluded, with_ties, candidates, last_among_ties, caps)
    elif len(scores) == 1 and not (with_ties or last_among_ties or isinstance(excluded, Tensor)):
        return _top_k_of_one(scores[0].cpu().numpy(), k, excluded, candidates, caps)
    else:
        row, item = _best_scores(scores, k, excluded, with_ties, candidates, last_among_ties, caps)
        row, item, score = row.cpu(), item.cpu(), scores[row, item].cpu()
    by_score = score.argsort(descending=True, stable=True)
    order = by_score[row[by_score].argsort(stable=True)]
    row = row[order]
    rank = torch.arange(len(row)) - offsets_of(torch.bincount(row))[row]
    kept = torch.ones_like(row, dtype=torch.bool) if with_ties else rank < k
    return Ranking(row[kept], rank[kept], item[order[kept]], score[order[kept]])


def _best_scores(
    scores: Tensor,
    k: int,
    excluded: Histories | Tensor | None,
    with_ties: bool,
    candidates: Tensor | None,
    last: Histories | None,
    caps: GroupCaps | None,
) -> tuple[Tensor, Tensor]:
    """Return the (entries,) rows and items that can be listed, in the order that breaks ties."""
    rows, items = [], []
    for users, masked in _masked_slices(scores, excluded, candidates):
        if caps:
            lists = [torch.from_numpy(caps.best(of_user, k)) for of_user in masked.cpu().numpy()]
            row, item = torch.repeat_interleave(torch.tensor([len(one) for one in lists])), torch.cat(lists)
        else:
            row, item = _contenders(masked, k, with_ties, last and last.select(users))
        rows.append(row + int(users[0]))
        items.append(item)
    return torch.cat(rows), torch.cat(items)


def _best_by_search(
    scores: DotProducts | Shortlists,
    k: int,
    excluded: Histories | Tensor | None,
    with_ties: bool,
    candidates: Tensor | None,
    last: Histories | None,
    caps: GroupCaps | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `_best_scores` would for all the scores, and the (entries,) scores."""
    n_items, remaining, parts = scores.n_items, torch.arange(len(scores)), []
    if isinstance(excluded, Tensor):
        row, item = excluded.expand(len(scores), n_items).nonzero().T
        excluded = Histories.from_pairs(row, item, len(scores))
    if not (caps or with_ties) and (isinstance(scores, Shortlists) or n_items >= MIN_TILES * tile_size(k)):
        row, item, score, remaining = scores.search(k, excluded, candidates)
        is_late = last is not None and torch.isin(row * n_items + item, last.rows * n_items + last.items)
        order = (item + n_items * is_late).argsort()
        parts.append((row[order], item[order], score[order]))
    blocks = remaining.split(max(1, SCORES_PER_PRODUCT // n_items)) if len(remaining) else ()
    for rows, full in zip(blocks, scores.in_full(blocks), strict=True):
        seen, late = excluded and excluded.select(rows), last and last.select(rows)
        row, item = _best_scores(full, k, seen, with_ties, candidates, late, caps)
        parts.append((rows[row.cpu()], item.cpu(), full[row, item].cpu()))
    row, item, score = map(torch.cat, zip(*parts, strict=True))
    return row, item, score


def _top_k_of_one(
    scores: NDArray[np.floating], k: int, seen: Histories | None, candidates: Tensor | None, caps: GroupCaps | None
) -> Ranking:
    """Do what `top_k` does for the (items,) scores of one request, where torch's overhead would take most time."""
    masked = np.maximum(scores, np.finfo(scores.dtype).min)
    if candidates is not None:
        masked = np.where(candidates.numpy(), masked, -np.inf)
    if seen is not None:
        masked[seen.items.numpy()] = -np.inf
    if caps:
        best = caps.best(masked, k)
    else:
        best = np.flatnonzero(masked > -np.inf)
        if k < len(best):
            values = masked[best]
            best = best[values >= np.partition(values, -k)[-k]]
        best = best[np.argsort(-masked[best], kind="stable")[:k]]
    return Ranking(*map(torch.from_numpy, (np.zeros_like(best), np.arange(len(best)), best, scores[best])))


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
    ceiling = None if candidates is None else torch.where(candidates, torch.inf, -torch.inf).to(scores)
    for start in range(0, n_users, len(buffer)):
        users = torch.arange(start, min(start + len(buffer), n_users))
        masked = torch.clamp(scores[start : start + len(users)], min=floor, out=buffer[: len(users), :n_items])
        if ceiling is not None:
            masked.clamp_(max=ceiling)
        if isinstance(excluded, Histories):
            seen = excluded.select(users)
            masked[seen.rows, seen.items] = -torch.inf
        elif excluded is not None:
            masked.masked_fill_(excluded.expand(scores.shape)[start : start + len(users)].to(scores.device), -torch.inf)
        yield users, buffer[: len(users)]


def _contenders(masked: Tensor, k: int, with_ties: bool, last: Histories | None) -> tuple[Tensor, Tensor]:
    """Return the (entries,) rows and items that can be among the best k, in the order that breaks ties."""
    late_row = late_item = torch.arange(0, device=masked.device)
    if last is not None:
        # These are taken out, and appended to the best k of the others.
        late_row, late_item = last.rows.to(masked.device), last.items.to(masked.device)
        is_allowed = masked[late_row, late_item] > -torch.inf
        late_row, late_item = late_row[is_allowed], late_item[is_allowed]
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


def _best_columns_by_groups(values: Tensor, k: int) -> Tensor:
    """Return what `_best_columns` does, with one vectorised pass over a long row in place of a partial sort."""
    n_rows, n_groups = len(values), values.shape[1] // GROUP_SIZE
    if n_groups < 2 * k:
        return _best_columns(values, k)
    # The best k columns lie in the k groups with the highest maxima.
    groups = _best_columns(values.view(n_rows, n_groups, GROUP_SIZE).amax(dim=2), k)
    columns = (groups[:, :, None] * GROUP_SIZE + torch.arange(GROUP_SIZE, device=values.device)).flatten(1)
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
    """Convert what a model returned to a tensor of floats, and refuse the wrong shape or a NaN."""
    name = f"{type(recommender).__name__}.{method}"
    is_array = isinstance(returned, Tensor | np.ndarray)
    if not is_array or returned.shape != shape:
        found = f"shape {tuple(returned.shape)}" if is_array else f"a {type(returned).__name__}"
        raise ModelError(f"{name} returned {found}.\nReturn a tensor or an array of shape {shape}.")
    scores = torch.as_tensor(returned).detach()
    if scores.dtype not in (torch.float32, torch.float64):
        scores = scores.double()
    # A NaN carries through the maximum, which needs no mask as large as the scores.
    if scores.numel() and scores.amax().isnan():
        raise ModelError(f"{name} returned NaN.\nGive every pair a score, including users and items without rows.")
    return scores
