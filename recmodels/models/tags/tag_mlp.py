"""The tag-aware MLP of Boudiba and Dkaki (CIRCLE 2022), equation 8."""

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.models.pairs import PairRecommender
from recmodels.models.tags.embeddings import TagEmbeddings, TagModelSettings, biased_dot_product
from recmodels.nn.layers import mlp
from recmodels.settings import HiddenSize, LayerCount


class TagMlpSettings(TagModelSettings):
    """The settings of `tag-mlp`."""

    hidden: HiddenSize = 64
    """Each hidden layer of the MLP has this width."""
    layers: LayerCount = 1
    """The MLP has this many hidden layers."""


class TagMlp(PairRecommender):
    """Applies an MLP to the projected profiles of the user and the item, and to their element-wise product."""

    settings_class = TagMlpSettings
    version = 4

    def __init__(self, features: Features, settings: TagMlpSettings) -> None:
        super().__init__(features, settings)
        self.profiles = TagEmbeddings(features, settings)
        self.regressor = mlp(3 * settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def precompute(self, rows: Interactions) -> None:
        super().precompute(rows)
        self.profiles.precompute(rows)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        users, items = self.profiles.user(user), self.profiles.item(item)
        output = self.regressor(torch.cat([users, items, users * items], dim=1))
        return self.to_scores(output + biased_dot_product(users, items) if self.settings.dot_product else output)
