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


@dataclass(frozen=True)
class Candidates:
    """The best items of a block of histories by a first, cheap score."""

    # That score, as (users, items).
    first_scores: Tensor
    # The (users, candidates) items, best first. They hold a seen item only if no other is left.
    items: Tensor
    # Their mask, which is false for the items that only fill up.
    is_unseen: Tensor
    # Their (users, candidates, features), of which the cheap score is the first.
    features: Tensor
    feature_names: list[str]
    # The histories, as a (users, items) matrix.
    seen: SparseMatrix
    # The histories' own items, if the data has repeats.
    repeats: "RepeatCandidates | None" = None

    @classmethod
    def describe(
        cls, first_scores: Tensor, items: Tensor, is_unseen: Tensor, features: Mapping[str, Tensor], seen: SparseMatrix
    ) -> Self:
        """Stack named features, each of which is (users, candidates) or (users, 1), behind the first score."""
        named = {"first score": first_scores.gather(1, items), **features}
        stacked = torch.stack([feature.expand_as(items) for feature in named.values()], dim=2)
        return cls(first_scores, items, is_unseen, stacked, list(named), seen)

    def merge(self, reranked: Tensor) -> Tensor:
        """Return (users, items) scores. The candidates have their reranked ones, and the others follow in order."""
        first, seen, is_unseen = self.first_scores, self.seen, self.is_unseen
        of_candidates = self.features[..., 0]
        descending = reranked.where(is_unseen, reranked.amin(dim=1, keepdim=True)).sort(dim=1, descending=True).values
        last = (is_unseen.sum(dim=1, keepdim=True) - 1).clamp(min=0)
        scores = first + (descending.gather(1, last) - of_candidates.gather(1, last) - 1)
        scores.scatter_(1, self.items, reranked.where(is_unseen, scores.gather(1, self.items)))
        # The ranker has never met a seen item, so one takes the score at the rank that it has among the candidates.
        rank = ((of_candidates[seen.row] > first[seen.row, seen.column][:, None]) & is_unseen[seen.row]).sum(dim=1)
        is_high = rank <= last[seen.row, 0]
        scores[seen.row[is_high], seen.column[is_high]] = descending[seen.row[is_high], rank[is_high]]
        return scores


@contextmanager
def hiding(scores: Tensor, seen: SparseMatrix) -> Iterator[None]:
    """Set the seen items' (users, items) scores to minus infinity for a while, which costs far less than a copy."""
    saved = scores[seen.row, seen.column]
    scores[seen.row, seen.column] = -torch.inf
    yield
    scores[seen.row, seen.column] = saved
