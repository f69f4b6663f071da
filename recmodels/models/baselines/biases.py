"""The bias baseline: the global mean, plus a bias for the user and one for the item."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.pairs import PairRecommender
from recmodels.nn.ragged import gather
from recmodels.settings import Settings
from recmodels.training.pair_settings import PairSettings


class BiasesSettings(PairSettings):
    """The settings of `biases`."""

    learning_rate: float = 0.02
    shrinkage: float = 3.0


class Biases(PairRecommender):
    """Scores a pair as the sum of a global bias, the user's bias and the item's bias."""

    settings_class: ClassVar[type[Settings]] = BiasesSettings
    scoring_cost = 1 / 12

    def __init__(self, features: Features, settings: PairSettings) -> None:
        super().__init__(features, settings)
        self.shared = nn.Parameter(torch.zeros(()))
        self.by_user = nn.Parameter(torch.zeros(features.n_users))
        self.by_item = nn.Parameter(torch.zeros(features.n_items))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.to_scores(self._biases(user, item))

    def _biases(self, user: Tensor, item: Tensor) -> Tensor:
        return self.shared + gather(self.by_user, user) + gather(self.by_item, item)
