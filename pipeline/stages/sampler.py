"""Drawing distinct items from a pool, uniformly or by weight, in bounded time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Items = NDArray[np.int64]
# Whether each of some items may be drawn.
Admits = Callable[[Items], NDArray[np.bool_]]

# Blind draws for each item wanted, before the candidates are listed.
TRIES = 16


class Pool:
    def __init__(self, items: Items, weights: NDArray[np.float64] | None = None) -> None:
        """`items` are sorted, and their `weights` above 0."""
        self._items, self._is_uniform = items, weights is None
        self._weights = np.ones(len(items)) if weights is None else weights
        self._cumulative = self._weights.cumsum()

    def draw(self, count: int, barred: Items, rng: np.random.Generator, admits: Admits | None = None) -> Items:
        """`count` items, or all there are. `barred` are sorted and distinct."""
        if not len(self._items):
            return self._items
        positions = np.searchsorted(self._items, barred)
        positions = positions[self._items.take(positions, mode="clip") == barred]
        if self._is_uniform and admits is None:
            return self._items[self._by_rank(count, positions, rng)]

        def allowed(candidates: Items, taken: Items) -> Items:
            free = candidates[~np.isin(candidates, taken)]
            return free[admits(self._items[free])] if admits else free

        # First occurrences among independent draws are draws without replacement, and so is their continuation.
        tries = rng.random(min(TRIES * count, len(self._items))) * self._cumulative[-1]
        blind = np.searchsorted(self._cumulative[:-1], tries, side="right")
        drawn = allowed(blind[np.sort(np.unique(blind, return_index=True)[1])], positions)[:count]
        if len(drawn) < count:
            rest = allowed(np.arange(len(self._items)), np.concatenate([positions, drawn]))
            order = np.argsort(rng.exponential(size=len(rest)) / self._weights[rest])
            drawn = np.concatenate([drawn, rest[order[: count - len(drawn)]]])
        return self._items[drawn]

    def _by_rank(self, count: int, barred: Items, rng: np.random.Generator) -> Items:
        # Ranks among the allowed items are drawn, so nothing is rejected.
        allowed = len(self._items) - len(barred)
        ranks = rng.choice(allowed, min(count, allowed), replace=False)
        return ranks + np.searchsorted(barred - np.arange(len(barred)), ranks, side="right")
