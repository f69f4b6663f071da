"""The MLP of He and others, "Neural Collaborative Filtering", WWW 2017."""

import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.models.pairs import PairRecommender
from recmodels.nn.layers import embedding, mlp
from recmodels.settings import Dimension, Dropout, HiddenSize, LayerCount
from recmodels.training.pair_settings import PairSettings


class NcfSettings(PairSettings):
    """The settings of `ncf-mlp` and `neumf`."""

    batch_size: int = 1024
    learning_rate: float = 2e-3
    shrinkage: float = 10.0
    dimension: Dimension = 100
    """Each user and item has an embedding of this length."""
    hidden: HiddenSize = 128
    """Each hidden layer of the MLP has this width."""
    layers: LayerCount = 2
    """The MLP has this many hidden layers."""
    dropout: Dropout = 0.2
    """Training drops this share of the MLP's hidden units."""


class NcfMlp(PairRecommender):
    """Applies an MLP to the concatenated embeddings of the user's and the item's id."""

    settings_class = NcfSettings
    scoring_cost = 1 / 9

    def __init__(self, features: Features, settings: NcfSettings) -> None:
        super().__init__(features, settings)
        self.user = embedding(features.n_users, settings.dimension, scale=0.03)
        self.item = embedding(features.n_items, settings.dimension, scale=0.03)
        self.mlp = mlp(2 * settings.dimension, settings.hidden, settings.layers, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.to_scores(self.mlp(torch.cat([self.user(user), self.item(item)], dim=1)))
