"""Scores of which only each user's highest are known, so that most lists are ranked without a pass over all items."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.sparse_rows import find_entries, keep_entries, keep_highest

# A shortlist that all users share has at most this many items.
SHARED_LENGTH = 128


class HasShortlists(Protocol):
    """A recommender that can find its highest scores without computing the others."""

    def shortlists(self, histories: Histories) -> SparseMatrix | None:
        """Return some entries of `score_items(histories)`, coalesced, or None if this model has to compute them all.

        Every score that a row leaves out must be lower than all that it has.
        """


@dataclass(frozen=True)
class Shortlists:
    """The (users, items) scores of some histories. A row is computed in full only if its list needs that."""

    # What `HasShortlists.shortlists` returned, on the CPU.
    highest: SparseMatrix
    histories: Histories
    score_items: Callable[[Histories], Tensor]

    def __len__(self) -> int:
        return len(self.histories)

    def __getitem__(self, rows: Tensor) -> Self:
        rows = torch.arange(len(self))[rows]
        kept = CsrMatrix.from_coordinates(self.highest).select_rows(rows)
        row = torch.repeat_interleave(kept.offsets.diff())
        highest = SparseMatrix(row, kept.column, kept.value, (len(rows), self.n_items))
        return replace(self, highest=highest, histories=self.histories.select(rows))

    @property
    def n_items(self) -> int:
        """The size of the catalogue."""
        return self.highest.shape[1]

    def search(
        self, k: int, excluded: Histories | None, candidates: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Do what `DotProducts.search` does. It gives up on a user whose shortlist has fewer than k allowed items."""
        allowed = self.highest if candidates is None else keep_entries(self.highest, candidates[self.highest.column])
        if excluded is not None:
            found = find_entries(allowed, excluded.rows, excluded.items.long())
            is_unseen = torch.ones_like(allowed.row, dtype=torch.bool).index_fill_(0, found[found >= 0], False)
            allowed = keep_entries(allowed, is_unseen)
        best = keep_highest(allowed, k)
        is_short = best.row_counts() < k
        best = keep_entries(best, ~is_short[best.row])
        return best.row, best.column, best.value, is_short.nonzero().flatten()

    def in_full(self, blocks: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield the (rows, items) scores of each block of rows."""
        for rows in blocks:
            yield self.score_items(self.histories.select(rows))


def shared_shortlists(scores: Tensor, n_users: int) -> SparseMatrix:
    """Return the shortlists of users who all have the same (items,) scores."""
    items = (scores > scores.topk(min(SHARED_LENGTH + 1, len(scores))).values[-1]).nonzero().flatten()
    row = torch.arange(n_users, device=items.device).repeat_interleave(len(items))
    return SparseMatrix(row, items.repeat(n_users), scores[items].repeat(n_users), (n_users, len(scores)))
