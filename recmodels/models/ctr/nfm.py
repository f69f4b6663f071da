"""NFM: He and Chua, "Neural Factorization Machines for Sparse Predictive Analytics", SIGIR 2017."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import DeepSettings, FieldEmbeddings
from recmodels.models.ctr.sides import SidesRecommender, Terms, score_in_tiles
from recmodels.nn.layers import mlp


class Nfm(SidesRecommender):
    """Adds a linear term to an MLP on the bi-interaction pooling of a row's attributes."""

    settings_class = DeepSettings

    def __init__(self, features: Features, settings: DeepSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        self.dropout = nn.Dropout(settings.dropout)
        self.deep = mlp(settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        terms = self.terms(self.fields.owners(user, item))
        return self.to_scores(self.fields.bias + terms.shallow + self.deep(self.dropout(terms.deep)).flatten())

    def terms(self, owners: Tensor) -> Terms:
        return Terms(*self.fields.factorization_terms(owners))

    def cross_terms(self, users: Terms, items: Terms) -> Tensor:
        def score(user: Tensor, item: Tensor) -> Tensor:
            # Two attributes are both the user's, both the item's, or one of each.
            (user_sum, user_pooled), (item_sum, item_pooled) = user.chunk(2, dim=-1), item.chunk(2, dim=-1)
            output: Tensor = self.deep((user_pooled + item_pooled).addcmul_(user_sum, item_sum))
            return output.squeeze(-1)

        by_user, by_item = (torch.cat([side.vector, side.deep], dim=1) for side in (users, items))
        return score_in_tiles(by_user, by_item, self.settings.hidden, score)
