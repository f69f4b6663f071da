"""Sums of rows of a table, as `embedding_bag` computes them, with a faster and deterministic backward pass.

A bag sum is a product with a sparse matrix, so its gradient is the product with the transpose. Both passes accumulate
in float32 without a float32 copy of the table.
"""

from contextlib import nullcontext
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from recmodels.nn.device import to_device
from recmodels.nn.ragged import gather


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
        self._starts = torch.from_numpy(sizes.numpy().cumsum() - sizes.numpy())
        self._transpose: BagSum | None = None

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
        weights = None if self._weights is None else self._weights.to(table.dtype)
        return sum_bags(table, to_device(table, self._index), to_device(table, self._starts), weights)

    def backward(self, gradient: Tensor, n_rows: int) -> Tensor:
        """Convert the (bags, width) gradient of the sums to the (n_rows, width) gradient of the table."""
        # One function is often applied to several tables of the same length.
        if self._transpose is None or len(self._transpose._sizes) != n_rows:
            index, sizes = self._index.numpy(), self._sizes.numpy()
            order = _stable_argsort(index)
            bags, counts = np.arange(len(sizes)).repeat(sizes).take(order), np.bincount(index, minlength=n_rows)
            weights = None if self._weights is None else gather(self._weights, torch.from_numpy(order))
            self._transpose = BagSum(torch.from_numpy(bags), torch.from_numpy(counts), weights)
        return self._transpose.forward(gradient)


def _stable_argsort(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Order (entries,) indexes below 2**32 by 16 bits at a time, for which numpy has a radix sort."""
    order = keys.astype(np.uint16).argsort(kind="stable")
    if keys.max(initial=0) >> 16:
        order = order[(keys[order] >> 16).astype(np.uint16).argsort(kind="stable")]
    return order


def sum_bags(table: Tensor, index: Tensor, starts: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
    """Call `embedding_bag` in the table's own precision, without a gradient, and return (bags, width)."""
    # Autocast would cast the table to float32.
    with torch.autocast("cpu", enabled=False) if torch.is_autocast_enabled("cpu") else nullcontext():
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
