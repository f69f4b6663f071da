"""Wide & Deep: Cheng and others, "Wide & Deep Learning for Recommender Systems", DLRS 2016."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from recmodels.data.dataset import Features
from recmodels.models.ctr.field_values import BatchValues, FieldValues
from recmodels.models.ctr.fields import DeepSettings, FieldEmbeddings
from recmodels.models.pairs import PairRecommender
from recmodels.nn.layers import mlp


class WideDeep(PairRecommender):
    """Adds a linear (wide) term to an MLP (the deep part) on the concatenated field embeddings."""

    settings_class = DeepSettings
    scoring_cost = 1 / 6

    def __init__(self, features: Features, settings: DeepSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        self.values = FieldValues(self.fields)
        self.deep = mlp(self.fields.count * settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        values = self.values(self.fields, user, item)
        return self.to_scores(self.fields.linear(user, item) + self._interactions(values))

    def _interactions(self, values: BatchValues) -> Tensor:
        """Apply the MLP, and return (rows,). Its first layer is a sum over fields, so it reads each value once."""
        first, *later = self.deep
        assert isinstance(first, nn.Linear)
        parts = zip(values.vectors.split(values.per_field), first.weight.chunk(self.fields.count, dim=1), strict=True)
        # In bfloat16 a CPU would compile a kernel for each of these shapes, which differ in every batch.
        with torch.autocast("cpu", enabled=False):
            state = values.sum_by_row(torch.cat([linear(*part) for part in parts])).add_(first.bias)
        for layer in later:
            state = layer(state)
        return state.flatten()
