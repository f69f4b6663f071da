"""Matrix factorization with biases: Koren, Bell and Volinsky, IEEE Computer 2009."""

import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.data.histories import Histories
from recmodels.models.baselines.biases import Biases, BiasesSettings
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import gather
from recmodels.settings import Dimension

# All weights share one L2 penalty. The biases need a weaker one than the factors, and get it through this gain.
BIAS_GAIN = 2.0


class MfSettings(BiasesSettings):
    """The settings of `mf`. `dimension` is the number of latent factors."""

    learning_rate: float = 0.01
    shrinkage: float = 11.0
    dimension: Dimension = 64


class MatrixFactorization(Biases):
    """Scores a pair by the dot product of its user's and its item's factors, plus their biases."""

    settings_class = MfSettings

    def __init__(self, features: Features, settings: MfSettings) -> None:
        super().__init__(features, settings)
        self.user = embedding(features.n_users, settings.dimension, scale=0.03)
        self.item = embedding(features.n_items, settings.dimension, scale=0.03)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        biases = super().forward(user, item) - self.offset
        return self.to_scores(BIAS_GAIN * biases + (self.user(user) * self.item(item)).sum(dim=1))

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        products: Tensor = self.user(histories.users) @ self.item.weight.T
        user_terms = BIAS_GAIN * (self.shared + gather(self.by_user, histories.users)) + self.offset
        return products.add_(user_terms[:, None]).add_(BIAS_GAIN * self.by_item)

    @torch.no_grad()
    def user_item_vectors(self) -> tuple[Tensor, Tensor]:
        # Each side's bias is multiplied by a column of ones on the other side.
        user_terms, item_terms = BIAS_GAIN * (self.shared + self.by_user) + self.offset, BIAS_GAIN * self.by_item
        users = torch.column_stack([self.user.weight, user_terms, torch.ones_like(user_terms)])
        items = torch.column_stack([self.item.weight, torch.ones_like(item_terms), item_terms])
        return users.cpu(), items.cpu()
