"""Sample distinct items, uniformly or by weight, in bounded time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Items = NDArray[np.int64]
# It maps (n,) items to an (n,) mask of those that may be sampled.
ItemFilter = Callable[[Items], NDArray[np.bool_]]

# Rejection sampling makes this many draws for each item wanted, before all candidates are listed instead.
DRAWS_PER_ITEM = 16


class ItemSampler:
    """This sampler draws from a fixed set of items without replacement.

    Args:
        items: The (items,) indexes to draw from, sorted.
        weights: Their (items,) positive weights, or None for uniform sampling.
    """

    def __init__(self, items: Items, weights: NDArray[np.float64] | None = None) -> None:
        self._items, self._is_uniform = items, weights is None
        self._weights = np.ones(len(items)) if weights is None else weights
        self._cumulative = self._weights.cumsum()

    def sample(
        self, count: int, excluded: Items, rng: np.random.Generator, is_allowed: ItemFilter | None = None
    ) -> Items:
        """Return `count` distinct items, or all the eligible ones if there are fewer.

        Args:
            count: The number of items wanted.
            excluded: Items that must not be drawn, sorted and distinct.
            rng: The source of randomness.
            is_allowed: A further condition on the items, if any.
        """
        if not len(self._items):
            return self._items
        positions = np.searchsorted(self._items, excluded)
        positions = positions[self._items.take(positions, mode="clip") == excluded]
        if self._is_uniform and is_allowed is None:
            return self._items[self._sample_by_rank(count, positions, rng)]

        def eligible(candidates: Items, taken: Items) -> Items:
            free = candidates[~np.isin(candidates, taken)]
            return free[is_allowed(self._items[free])] if is_allowed else free

        # First occurrences among independent draws are draws without replacement, and so is their continuation.
        uniform = rng.random(min(DRAWS_PER_ITEM * count, len(self._items))) * self._cumulative[-1]
        proposals = np.searchsorted(self._cumulative[:-1], uniform, side="right")
        _, first_occurrences = np.unique(proposals, return_index=True)
        drawn = eligible(proposals[np.sort(first_occurrences)], positions)[:count]
        if len(drawn) < count:
            rest = eligible(np.arange(len(self._items)), np.concatenate([positions, drawn]))
            # Sorting by exponential noise over weight is weighted sampling without replacement.
            order = np.argsort(rng.exponential(size=len(rest)) / self._weights[rest])
            drawn = np.concatenate([drawn, rest[order[: count - len(drawn)]]])
        return self._items[drawn]

    def _sample_by_rank(self, count: int, excluded: Items, rng: np.random.Generator) -> Items:
        # Ranks among the allowed items are drawn, so nothing is rejected.
        n_allowed = len(self._items) - len(excluded)
        ranks = rng.choice(n_allowed, min(count, n_allowed), replace=False)
        return ranks + np.searchsorted(excluded - np.arange(len(excluded)), ranks, side="right")
