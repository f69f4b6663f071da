"""Sums of rows of a table, as `embedding_bag` computes them, with a faster and deterministic backward pass.

A bag sum is a product with a sparse matrix, so its gradient is the product with the transpose. Both passes accumulate
in float32 without a float32 copy of the table.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recmodels.nn.device import to_device
from recmodels.nn.ragged import gather, offsets_of


class BagSum:
    """A function from a (rows, width) table to the (bags, width) sums of bags of its rows.

    Args:
        index: The (entries,) rows of the table, bag after bag, on the CPU.
        sizes: The (bags,) number of entries in each bag, on the CPU.
        weights: The (entries,) weight of each entry. By default, all are 1.

    Example:
        >>> BagSum(torch.tensor([0, 2, 1]), torch.tensor([2, 1]))(torch.tensor([[1.0], [2.0], [4.0]])).tolist()
        [[5.0], [2.0]]
    """

    def __init__(self, index: Tensor, sizes: Tensor, weights: Tensor | None = None) -> None:
        self._index, self._sizes, self._weights = index, sizes, weights

    @classmethod
    def from_index(cls, index: Tensor) -> Self:
        """Build the function `table[index]`, in which each bag is one row."""
        return cls(index, torch.ones_like(index))

    @classmethod
    def from_segments(cls, sizes: Tensor) -> Self:
        """Build the function that sums consecutive segments of a table, with these (segments,) sizes."""
        return cls(torch.arange(int(sizes.sum())), sizes)

    def __call__(self, table: Tensor) -> Tensor:
        sums: Tensor = _BagSumFunction.apply(table, self)  # type: ignore[no-untyped-call]
        return sums

    def forward(self, table: Tensor) -> Tensor:
        """Compute the (bags, width) sums without recording a gradient."""
        return _sums(table, self._index, self._sizes, self._weights)

    def backward(self, gradient: Tensor, n_rows: int) -> Tensor:
        """Convert the (bags, width) gradient of the sums to the (n_rows, width) gradient of the table."""
        output, weights = self._transposed
        return _sums(gradient, output, torch.bincount(self._index, minlength=n_rows), weights)

    @cached_property
    def _transposed(self) -> tuple[Tensor, Tensor | None]:
        order = _stable_argsort(self._index)
        output = torch.repeat_interleave(self._sizes).index_select(0, order)
        return output, None if self._weights is None else gather(self._weights, order)


def _stable_argsort(index: Tensor) -> Tensor:
    """Order (entries,) indexes below 2**32 by 16 bits at a time, for which numpy has a radix sort."""
    keys = index.numpy()
    order = keys.astype(np.uint16).argsort(kind="stable")
    if keys.max(initial=0) >> 16:
        order = order[(keys[order] >> 16).astype(np.uint16).argsort(kind="stable")]
    return torch.from_numpy(order)


def _sums(table: Tensor, index: Tensor, sizes: Tensor, weights: Tensor | None) -> Tensor:
    weights = None if weights is None else weights.to(table.dtype)
    return sum_bags(table, to_device(table, index), to_device(table, offsets_of(sizes)), weights)


def sum_bags(table: Tensor, index: Tensor, starts: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
    """Call `embedding_bag` in the table's own precision, without a gradient, and return (bags, width)."""
    # Autocast would cast the table to float32.
    with torch.autocast("cpu", enabled=False):
        return embedding_bag(index, table.detach().contiguous(), starts, mode="sum", per_sample_weights=weights)


class _BagSumFunction(torch.autograd.Function):
    """Connects a BagSum to autograd."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, sums: BagSum) -> Tensor:
        ctx.sums, ctx.n_rows = sums, len(table)
        return sums.forward(table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.sums.backward(gradient, ctx.n_rows), None
