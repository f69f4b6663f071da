"""Wide & Deep: Cheng and others, "Wide & Deep Learning for Recommender Systems", DLRS 2016."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.field_linear import linear_by_field
from recmodels.models.ctr.field_values import BatchValues, FieldValues
from recmodels.models.ctr.fields import DeepSettings, FieldEmbeddings
from recmodels.models.ctr.sides import SidesRecommender, Terms, score_in_tiles
from recmodels.nn.layers import mlp


class WideDeep(SidesRecommender):
    """Adds a linear (wide) term to an MLP (the deep part) on the concatenated field embeddings."""

    settings_class = DeepSettings
    version = 3
    scoring_cost = 1 / 6

    def __init__(self, features: Features, settings: DeepSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        self.values = FieldValues(self.fields)
        self.deep = mlp(self.fields.count * settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        terms = self.terms(self.fields.owners(user, item))
        output = self._later_layers(terms.deep.add_(self._first_layer.bias.to(terms.deep.dtype)))
        return self.to_scores(self.fields.bias + terms.shallow + output)

    def terms(self, owners: Tensor) -> Terms:
        """The MLP's first layer is a sum over fields, so it reads each value once. `deep` is that without the bias."""
        values = self.values(self.fields, owners)
        deep = values.sum_by_row(linear_by_field(values.vectors, values.per_field, self._first_layer.weight))
        return Terms(*self._shallow_terms(values), deep)

    def cross_terms(self, users: Terms, items: Terms) -> Tensor:
        by_user, hidden = users.deep + self._first_layer.bias, self.settings.hidden
        if self.settings.layers != 1:
            output = score_in_tiles(by_user, items.deep, hidden, lambda user, item: self._later_layers(user + item))
        else:
            # As relu(a + b) is max(-a, b) + a, a pair's hidden units take one pass, and the rest needs no item.
            last = self.deep[-1]
            assert isinstance(last, nn.Linear)
            weight = last.weight[0]
            output = score_in_tiles(-by_user, items.deep, hidden, lambda user, item: torch.maximum(user, item) @ weight)
            output += last(by_user)
        return output.addmm_(users.vector, items.vector.T)

    def _shallow_terms(self, values: BatchValues) -> tuple[Tensor, Tensor]:
        """Return the fields `shallow` and `vector` of the terms."""
        linear = values.sum_by_row(values.linear[:, None])
        return linear.flatten(), linear[:, :0]

    @property
    def _first_layer(self) -> nn.Linear:
        first = self.deep[0]
        assert isinstance(first, nn.Linear)
        return first

    def _later_layers(self, state: Tensor) -> Tensor:
        """Map the (..., hidden) output of the first layer, which is overwritten, to the (...) output of the MLP."""
        _, *later = self.deep
        for layer in later:
            state = layer(state)
        return state.squeeze(-1)
