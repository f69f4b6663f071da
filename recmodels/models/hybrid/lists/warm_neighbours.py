"""Judging an item without events by how the items with the most similar content were received."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recmodels.models.linear.item_item import BLOCK_PAIRS
from recmodels.nn.interaction_matrix import CsrMatrix
from recmodels.nn.linear_algebra import SparseMatrix

# The neighbours are sought among at most this many of the most popular items, which bounds the search's time.
N_NEIGHBOURS, MAX_SEARCHED_ITEMS = 100, 16_384
# A neighbour's weight is the softmax of the cosines at this temperature.
TEMPERATURE = 0.05
# Every neighbourhood is given this many further users with an average taste.
SMOOTHING = 3.0


@dataclass(frozen=True)
class WarmNeighbours:
    """Each cold item's nearest items with events, in one space."""

    # The (items, cold items) weights of the neighbours. Each column adds up to 1.
    weights: CsrMatrix
    # The (cold items,) weighted means of the neighbours' numbers of users, and of the logarithms of those.
    popularity: Tensor
    log_popularity: Tensor
    n_events: Tensor

    @classmethod
    def find(cls, vectors: Tensor, cold_items: Tensor, degree: Tensor) -> Self:
        """Search by the cosines of (items, width) unit vectors, given each item's number of users."""
        warm = degree.argsort(descending=True, stable=True)[: min(MAX_SEARCHED_ITEMS, int(degree.count_nonzero()))]
        searched, count = vectors[warm].T, min(N_NEIGHBOURS, len(warm))
        nearest = [(vectors[block] @ searched).topk(count) for block in cold_items.split(BLOCK_PAIRS // len(warm))]
        cosines, positions = (torch.cat(parts) for parts in zip(*nearest, strict=True))
        items, weights = warm[positions], (cosines / TEMPERATURE).softmax(dim=1)
        cold = torch.arange(len(cold_items), device=items.device).repeat_interleave(count)
        matrix = SparseMatrix(items.flatten(), cold, weights.flatten(), (len(vectors), len(cold_items)))
        return cls(
            CsrMatrix.from_coordinates(matrix),
            (degree[items] * weights).sum(dim=1),
            (degree[items].log() * weights).sum(dim=1),
            degree.sum(),
        )

    def log_lift(self, shares: SparseMatrix, chosen: Tensor) -> Tensor:
        """Return how much more of each history than of everyone's lies among the neighbours, as a log ratio.

        Args:
            shares: Each item's share of each history, as (users, items).
            chosen: The (users, candidates) positions among the cold items.
        """
        near = self.weights.select_rows(shares.column)
        event = torch.repeat_interleave(near.offsets.diff())
        sums = near.value.new_zeros(len(chosen), len(self.popularity))
        cells = near.column.add(shares.row.index_select(0, event), alpha=sums.shape[1])
        sums.view(-1).scatter_add_(0, cells, near.value * shares.value.index_select(0, event))
        own = sums.gather(1, chosen) * self.n_events
        return ((own + SMOOTHING) / (self.popularity[chosen] + SMOOTHING)).log()
