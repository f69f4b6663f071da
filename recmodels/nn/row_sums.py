"""Gathering and summing a table's rows as one sparse product, whose gradient is the transposed product.

Both directions add up in float32 without a float32 copy of the table, and in a fixed order.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from recmodels.nn.device import to_device
from recmodels.nn.ragged import gather, offsets_of


class RowSums:
    """Output k is the sum of the next `sizes[k]` of the table's rows in `index`, each times its weight."""

    def __init__(self, index: Tensor, sizes: Tensor, weights: Tensor | None = None) -> None:
        self._index, self._sizes, self._weights = index, sizes, weights

    @classmethod
    def picking(cls, index: Tensor) -> Self:
        return cls(index, torch.ones_like(index))

    @classmethod
    def of_runs(cls, sizes: Tensor) -> Self:
        return cls(torch.arange(int(sizes.sum())), sizes)

    def __call__(self, table: Tensor) -> Tensor:
        sums: Tensor = _Product.apply(table, self)  # type: ignore[no-untyped-call]
        return sums

    def forward(self, table: Tensor) -> Tensor:
        return _sums(table, self._index, self._sizes, self._weights)

    def backward(self, gradient: Tensor, n_rows: int) -> Tensor:
        output, weights = self._by_row
        return _sums(gradient, output, torch.bincount(self._index, minlength=n_rows), weights)

    @cached_property
    def _by_row(self) -> tuple[Tensor, Tensor | None]:
        # A stable argsort. numpy sorts plain numbers many times faster than either library sorts with positions.
        order = torch.from_numpy(np.sort((self._index.numpy() << 32) | np.arange(len(self._index))) & 0xFFFFFFFF)
        output = torch.repeat_interleave(self._sizes).index_select(0, order)
        return output, None if self._weights is None else gather(self._weights, order)


def _sums(table: Tensor, index: Tensor, sizes: Tensor, weights: Tensor | None) -> Tensor:
    weights = None if weights is None else weights.to(table.dtype)
    return bag_sums(table, to_device(table, index), to_device(table, offsets_of(sizes)), weights)


def bag_sums(table: Tensor, index: Tensor, starts: Tensor | None = None, weights: Tensor | None = None) -> Tensor:
    # Autocast would widen the table.
    with torch.autocast("cpu", enabled=False):
        return embedding_bag(index, table.detach().contiguous(), starts, mode="sum", per_sample_weights=weights)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, sums: RowSums) -> Tensor:
        ctx.sums, ctx.n_rows = sums, len(table)
        return sums.forward(table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.sums.backward(gradient, ctx.n_rows), None
