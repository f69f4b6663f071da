"""Finding pairs of indexes in a long list of them."""

from functools import cached_property

import torch
from torch import Tensor

from recmodels.nn.ragged import concat_ranges


class PairIndex:
    """A search index on the pairs in two (pairs,) tensors. It is built when it is first used.

    Example:
        >>> index = PairIndex(torch.tensor([1, 0, 1, 1]), torch.tensor([5, 5, 2, 5]))
        >>> index.positions(torch.tensor([1, 0]), torch.tensor([5, 2])).tolist()
        [0, 3]
    """

    def __init__(self, first: Tensor, second: Tensor) -> None:
        self._first, self._second = first, second

    def positions(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the positions in the list, in ascending order, that hold any of these pairs."""
        (keys, order), wanted = self._sorted_keys, _keys(first, second).unique()
        starts = torch.searchsorted(keys, wanted)
        found, _ = concat_ranges(starts, torch.searchsorted(keys, wanted, right=True) - starts)
        return order[found].sort().values

    @cached_property
    def _sorted_keys(self) -> tuple[Tensor, Tensor]:
        return _keys(self._first, self._second).sort()


def _keys(first: Tensor, second: Tensor) -> Tensor:
    return (first.long() << 32) | second
