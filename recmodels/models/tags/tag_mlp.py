"""The tag-aware MLP of Boudiba and Dkaki (CIRCLE 2022), equation 8."""

import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.models.pairs import PairRecommender
from recmodels.nn.layers import mlp
from recmodels.nn.tag_profiles import ProfileEmbeddings, TagSettings
from recmodels.settings import HiddenSize, LayerCount


class TagMlpSettings(TagSettings):
    """The settings of `tag-mlp`."""

    learning_rate: float = 5e-3
    hidden: HiddenSize = 256
    layers: LayerCount = 2


class TagMlp(PairRecommender):
    """Applies an MLP to the projected profiles of the user and the item, and to their element-wise product."""

    settings_class = TagMlpSettings
    version = 3

    def __init__(self, features: Features, settings: TagMlpSettings) -> None:
        super().__init__(features, settings)
        self.profiles = ProfileEmbeddings(features, settings.embedding, settings.dimension)
        self.regressor = mlp(3 * settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        users, items = self.profiles.user(user), self.profiles.item(item)
        return self.to_scores(self.regressor(torch.cat([users, items, users * items], dim=1)))
