"""The terms of Wide & Deep and of DeepFM that are sums over a row's fields, computed once for each distinct value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from recmodels.models.ctr.field_values import BatchValues
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.ctr.sides import Terms
from recmodels.nn.device import to_autocast_dtype, to_device


def field_terms(values: BatchValues, fields: FieldEmbeddings, layer_weight: Tensor, with_products: bool) -> Terms:
    """Compute the terms of a batch's rows. `vector` has no gradient.

    Args:
        values: The batch's field values.
        fields: The embeddings and the first-order weights.
        layer_weight: The (width, fields * dimension) weight of the MLP's first layer, whose product is `deep`.
        with_products: Whether `shallow` includes the dot products of all pairs of fields.
    """
    weights = fields.vectors.weight, fields.weights, to_autocast_dtype(layer_weight)
    return Terms(*_FieldTerms.apply(values, with_products, *weights))  # type: ignore[no-untyped-call]


class _FieldTerms(torch.autograd.Function):
    """Most of these operations are so small that autograd's further ones would take as long as the matrix products."""

    @staticmethod
    def forward(
        ctx: Any, values: BatchValues, with_products: bool, embeddings: Tensor, weights: Tensor, layer_weight: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        means, by_row, per_field = values.mean_by_value, values.sum_by_row, values.per_field
        vectors, sizes = means.forward(embeddings), to_device(weights, values.sizes)[:, None]
        # The first-order term is a sum over a value's attributes, and not their mean.
        by_value = means.forward(weights[:, None]).mul_(sizes)
        if with_products:
            # The dot products of all pairs of fields add up to half of the squared sum, less half of each square.
            sums = by_row.forward(vectors)
            shallow = by_row.forward(_add_squares_(by_value, vectors, -0.5))
            _add_squares_(shallow, sums, 0.5)
        else:
            shallow = by_row.forward(by_value)
            sums = shallow.new_empty(len(shallow), 0)

        inputs, outputs = vectors.to(layer_weight.dtype), layer_weight.new_empty(len(vectors), len(layer_weight))
        # The products gain more from a contiguous weight than its copy costs.
        _multiply(inputs.split(per_field), layer_weight.T.contiguous().chunk(len(per_field)), outputs.split(per_field))
        ctx.values, ctx.with_products, ctx.n_attributes = values, with_products, len(weights)
        ctx.save_for_backward(vectors, sizes, sums, inputs, layer_weight)
        ctx.mark_non_differentiable(sums)
        return shallow.flatten(), sums, by_row.forward(outputs)

    @staticmethod
    def backward(ctx: Any, shallow_grad: Tensor, _: Tensor, deep_grad: Tensor) -> tuple[Tensor | None, ...]:
        vectors, sizes, sums, inputs, layer_weight = ctx.saved_tensors
        means, by_row, per_field = ctx.values.mean_by_value, ctx.values.sum_by_row, ctx.values.per_field
        output_grad = by_row.backward(deep_grad, len(vectors))
        input_grad, layer_grad = torch.empty_like(inputs), torch.empty_like(layer_weight)
        _multiply(output_grad.split(per_field), layer_weight.chunk(len(per_field), 1), input_grad.split(per_field))
        _multiply(output_grad.T.split(per_field, 1), inputs.split(per_field), layer_grad.chunk(len(per_field), 1))

        vector_grad = input_grad.to(vectors.dtype)
        by_value_grad = by_row.backward(shallow_grad[:, None], len(vectors))
        if ctx.with_products:
            vector_grad += by_row.backward(sums * shallow_grad[:, None], len(vectors))
            vector_grad.addcmul_(vectors, by_value_grad, value=-1)
        weight_grad = means.backward(by_value_grad.mul_(sizes), ctx.n_attributes).flatten()
        return None, None, means.backward(vector_grad, ctx.n_attributes), weight_grad, layer_grad


def _add_squares_(totals: Tensor, vectors: Tensor, factor: float) -> Tensor:
    """Add a multiple of the squared length of each of (n, dimension) vectors to (n, 1) totals, in place."""
    lengths = vector_norm(vectors, dim=1, keepdim=True)
    return totals.addcmul_(lengths, lengths, value=factor)


def _multiply(lefts: Sequence[Tensor], rights: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Write the matrix product of each field into its place."""
    for left, right, output in zip(lefts, rights, outputs, strict=True):
        torch.mm(left, right, out=output)
