"""The one path from scores to ranked lists. Evaluation, `recommend` and the Python API all go through it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.progress import track
from recmodels.recommender import Recommender

# A block holds about this many scores, or else one user's, so memory does not grow with the number of users.
SCORES_PER_BLOCK = 1 << 20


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
    block_size = max(1, SCORES_PER_BLOCK // n_items)
    for start in track(range(0, len(users), block_size), label, "blocks of users"):
        block = users[start : start + block_size]
        scores = recommender.score_items(histories.select(block))
        yield block, _checked(recommender, "score_items", scores, (len(block), n_items))


def top_k(scores: Tensor, k: int, excluded: Tensor, with_ties: bool = False) -> Ranking:
    """Rank the best k items of each row. Equal scores are ordered by item index, so every machine agrees.

    Args:
        scores: A (users, items) tensor.
        k: The length of each list. A list is shorter if too few items are left.
        excluded: A boolean (users, items) or (items,) tensor of what must not be listed.
        with_ties: Whether to also list the items that tie with the last one.

    Example:
        >>> top_k(torch.tensor([[0.1, 0.9, 0.5, 0.5]]), 2, torch.tensor([False, True, False, False])).item
        tensor([2, 3])
    """
    if k < 1:
        raise ModelError(f"top must be at least 1, got {k}.\nAsk for one item or more.")
    masked = scores.masked_fill(excluded, -torch.inf)
    threshold = masked.topk(min(k, masked.shape[1]), dim=1).values[:, -1:]
    is_listed = (masked >= threshold) & ~excluded
    if not with_ties and is_listed.count_nonzero() > 2 * k * len(scores):
        # Most of a catalogue can tie, as under popularity, and sorting all of it would take most of the time.
        is_tied = is_listed & (masked == threshold)
        is_listed &= ~is_tied | (is_tied.cumsum(dim=1, dtype=torch.int32) <= k)
    row, item = is_listed.nonzero(as_tuple=True)
    score = scores[row, item]
    by_score = score.argsort(descending=True, stable=True)
    order = by_score[row[by_score].argsort(stable=True)]
    # The rows were in ascending order before the sort, and are so again.
    rank = torch.arange(len(row)) - torch.searchsorted(row, row)
    kept = torch.ones_like(row, dtype=torch.bool) if with_ties else rank < k
    return Ranking(row[kept], rank[kept], item[order[kept]], score[order[kept]])


def _checked(recommender: Recommender, method: str, returned: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bring what a model returned to the CPU as floats, and refuse the wrong shape or a NaN."""
    name = f"{type(recommender).__name__}.{method}"
    if getattr(returned, "shape", None) != shape:
        found = f"shape {tuple(returned.shape)}" if hasattr(returned, "shape") else f"a {type(returned).__name__}"
        raise ModelError(f"{name} returned {found}.\nReturn a tensor or an array of shape {shape}.")
    scores = torch.as_tensor(returned).detach().cpu()
    if scores.isnan().any():
        raise ModelError(f"{name} returned NaN.\nGive every pair a score, including users and items without rows.")
    return scores if scores.dtype in (torch.float32, torch.float64) else scores.double()
