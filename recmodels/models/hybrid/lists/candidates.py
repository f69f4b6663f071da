"""The items that a ranker is asked to order, and how its scores take the place of those that chose them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from recmodels.nn.linear_algebra import SparseMatrix

if TYPE_CHECKING:
    from recmodels.models.hybrid.lists.repeats import RepeatCandidates

# Items without events have a ranker of their own. Like seen items, they only fill up a list of too few candidates.
COLD_PENALTY = 100.0


@dataclass(frozen=True)
class Candidates:
    """The best items of a block of histories by a first, cheap score.

    They are chosen among some columns, which are the whole catalogue, the cold items, or each history's pool.
    """

    # That score, as (users, columns).
    first_scores: Tensor
    # The (users, candidates) columns, best first. They hold a seen item only if no other is left.
    columns: Tensor
    # Their mask, which is false for the items that only fill up.
    is_unseen: Tensor
    # Their (users, candidates, features), of which the cheap score is the first.
    features: Tensor
    feature_names: list[str]
    # The histories, as a (users, columns) matrix.
    seen: SparseMatrix
    # The (users, columns) item in each column, or -1 for padding, if the columns differ between the histories.
    pool: Tensor | None = None
    # The histories' own items, if the data has repeats.
    repeats: "RepeatCandidates | None" = None

    @classmethod
    def describe(
        cls,
        first_scores: Tensor,
        columns: Tensor,
        is_unseen: Tensor,
        features: Mapping[str, Tensor],
        seen: SparseMatrix,
        pool: Tensor | None = None,
    ) -> Self:
        """Stack named features, each of which is (users, candidates) or (users, 1), behind the first score."""
        named = {"first score": first_scores.gather(1, columns), **features}
        stacked = torch.stack([feature.expand_as(columns) for feature in named.values()], dim=2)
        return cls(first_scores, columns, is_unseen, stacked, list(named), seen, pool)

    @property
    def items(self) -> Tensor:
        """The (users, candidates) items."""
        return items_at(self.pool, self.columns)

    def merge(self, reranked: Tensor) -> Tensor:
        """Return (users, columns) scores. The candidates have their reranked ones, and the others follow in order."""
        first, seen, is_unseen = self.first_scores, self.seen, self.is_unseen
        of_candidates = self.features[..., 0]
        descending = reranked.where(is_unseen, reranked.amin(dim=1, keepdim=True)).sort(dim=1, descending=True).values
        last = (is_unseen.sum(dim=1, keepdim=True) - 1).clamp(min=0)
        scores = first + (descending.gather(1, last) - of_candidates.gather(1, last) - 1)
        scores.scatter_(1, self.columns, reranked.where(is_unseen, scores.gather(1, self.columns)))
        # The ranker has never met a seen item, so one takes the score at the rank that it has among the candidates.
        rank = ((of_candidates[seen.row] > first[seen.row, seen.column][:, None]) & is_unseen[seen.row]).sum(dim=1)
        is_high = rank <= last[seen.row, 0]
        scores[seen.row[is_high], seen.column[is_high]] = descending[seen.row[is_high], rank[is_high]]
        return scores

    def ceiling(self, scores: Tensor) -> Tensor:
        """Return the (users,) score that no item outside the pool exceeds, given the pool's (users, columns) scores."""
        assert self.pool is not None
        is_new = (self.pool >= 0) & (self.first_scores > -COLD_PENALTY / 2)
        is_new[self.seen.row, self.seen.column] = False
        return scores.where(is_new, 0).amin(dim=1) - 1

    def pool_entries(self, scores: Tensor, n_items: int) -> SparseMatrix:
        """Return the pool's (users, columns) scores as a coalesced (users, items) matrix."""
        assert self.pool is not None
        row, column = (self.pool >= 0).nonzero(as_tuple=True)
        return SparseMatrix(row, self.pool[row, column], scores[row, column], (len(scores), n_items))


def items_at(pool: Tensor | None, columns: Tensor) -> Tensor:
    """Return the items in some (users, n) columns. Padding gives the first item, so that its features are finite."""
    return columns if pool is None else pool.gather(1, columns).clamp_(min=0)


@contextmanager
def hiding(scores: Tensor, seen: SparseMatrix) -> Iterator[None]:
    """Set the seen items' (users, items) scores to minus infinity for a while, which costs far less than a copy."""
    saved = scores[seen.row, seen.column]
    scores[seen.row, seen.column] = -torch.inf
    yield
    scores[seen.row, seen.column] = saved
