"""Wide & Deep: Cheng and others, "Wide & Deep Learning for Recommender Systems", DLRS 2016."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.field_terms import field_terms
from recmodels.models.ctr.field_values import FieldValues
from recmodels.models.ctr.fields import DeepSettings, FieldEmbeddings
from recmodels.models.ctr.sides import SidesRecommender, Terms, score_in_tiles
from recmodels.nn.layers import mlp


class WideDeep(SidesRecommender):
    """Adds a linear (wide) term to an MLP (the deep part) on the concatenated field embeddings."""

    settings_class = DeepSettings
    version = 3
    scoring_cost = 1 / 6
    # Whether the output includes the dot products of all pairs of fields, as a factorization machine's does.
    has_products = False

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
        return field_terms(self.values(self.fields, owners), self.fields, self._first_layer.weight, self.has_products)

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
