"""DeepFM's training step with fixed shapes. Its one ragged list holds the attributes of a batch's users and items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.models.fixed_pairs import FixedShapePairLoss
from recmodels.nn.padded_ranges import concat_padded
from recmodels.nn.ragged import gather, segment_sum
from recmodels.training.fixed_shapes import NoFixedShapesError

if TYPE_CHECKING:
    from recmodels.models.ctr.deepfm import DeepFm

# A step keeps a few tensors of this many elements at most, each of which is 2 GB in float32.
MAX_ELEMENTS = 1 << 29


class FixedShapeDeepFm(FixedShapePairLoss):
    """Computes what `DeepFm.forward` does, with the same weights, on every field of every row."""

    def __init__(self, model: DeepFm, rows: Interactions) -> None:
        super().__init__(model, rows)
        self._deepfm, fields = model, model.fields
        self._starts, self._sizes, self._attribute, self._field = (
            index.to(self.device) for index in (fields.starts, fields.sizes, fields.attribute, fields.field)
        )

    def lengths(self, user: Tensor, item: Tensor) -> list[Tensor]:
        return [self._deepfm.fields.sizes[user] + self._deepfm.fields.sizes[item]]

    def check(self, capacities: Sequence[int]) -> None:
        n_vectors = max(capacities[0], self.pairs_per_step * self._deepfm.fields.count)
        if n_vectors * self._deepfm.settings.dimension > MAX_ELEMENTS:
            raise NoFixedShapesError(f"a batch has about {n_vectors:,} attributes or fields")

    def score(self, capacities: Sequence[int], user: Tensor, item: Tensor) -> Tensor:
        fields, owners, n_rows = self._deepfm.fields, torch.cat([user, item]), len(user)
        node, slot, is_real = concat_padded(self._starts[owners], self._sizes[owners], capacities[0])
        attribute, row = self._attribute[node], slot % n_rows
        linear = segment_sum(gather(fields.weights, attribute) * fields.value[node] * is_real, row, n_rows)
        vectors = fields.vectors(attribute) * (fields.weight_in_field[node] * is_real)[:, None]
        means = segment_sum(vectors, row * fields.count + self._field[node], n_rows * fields.count)
        means = means.view(n_rows, fields.count, -1)
        products = (means.sum(dim=1).square() - means.square().sum(dim=1)).sum(dim=1) / 2
        return self._deepfm.to_scores(fields.bias + linear + products + self._deepfm.deep(means.flatten(1)).flatten())
