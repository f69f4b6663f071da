"""A linear layer on concatenated fields, applied to each field's values apart."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from recmodels.nn.device import to_autocast_dtype


def linear_by_field(vectors: Tensor, per_field: Sequence[int], weight: Tensor) -> Tensor:
    """Multiply each vector by its field's columns of a weight matrix, in the precision of autocast.

    Args:
        vectors: The (values, dimension) embeddings, sorted by field.
        per_field: The number of values in each field.
        weight: The (width, fields * dimension) weight of the layer.

    Returns:
        A (values, width) tensor. The layer's output for a row is the sum over its values, plus the bias.
    """
    vectors, weight = to_autocast_dtype(vectors), to_autocast_dtype(weight)
    by_field = weight.view(len(weight), len(per_field), -1).permute(1, 2, 0).contiguous()
    products: Tensor = _GroupedProduct.apply(vectors, by_field, per_field)  # type: ignore[no-untyped-call]
    return products


class _GroupedProduct(torch.autograd.Function):
    """Writes each group's product into its place. Autograd would concatenate them, and again in the backward pass."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrices: Tensor, sizes: Sequence[int]) -> Tensor:
        ctx.save_for_backward(rows, matrices)
        ctx.sizes = sizes
        return _grouped_product(rows, matrices, sizes)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        rows, matrices = ctx.saved_tensors
        matrix_gradients = torch.empty_like(matrices)
        for part, part_gradient, out in zip(
            rows.split(ctx.sizes), gradient.split(ctx.sizes), matrix_gradients, strict=True
        ):
            torch.mm(part.T, part_gradient, out=out)
        return _grouped_product(gradient, matrices.mT, ctx.sizes), matrix_gradients, None


def _grouped_product(rows: Tensor, matrices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Multiply consecutive groups of (rows, inputs) by their (groups, inputs, outputs) matrices."""
    products = rows.new_empty(len(rows), matrices.shape[2])
    for part, matrix, out in zip(rows.split(sizes), matrices, products.split(sizes), strict=True):
        torch.mm(part, matrix, out=out)
    return products
