"""The global mean, and how far each user and each item stands from it."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.ragged import gather
from recmodels.settings import GradientSettings


class Biases(NeuralRecommender):
    def __init__(self, features: Features, settings: GradientSettings) -> None:
        super().__init__(features)
        self.shared = nn.Parameter(torch.zeros(()))
        self.by_user = nn.Parameter(torch.zeros(features.n_users))
        self.by_item = nn.Parameter(torch.zeros(features.n_items))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.with_offset(self.shared + gather(self.by_user, user) + gather(self.by_item, item))
