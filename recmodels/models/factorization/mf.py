"""Matrix factorization with biases: Koren, Bell and Volinsky, IEEE Computer 2009."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.dataset import Features
from recmodels.data.histories import Histories
from recmodels.models.baselines.biases import Biases, BiasesSettings
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import gather
from recmodels.settings import Dimension, Settings, Value
from recmodels.tasks.list_losses import dot_product_loss

# All weights share one L2 penalty. The biases need a weaker one than the factors, and get it through this gain.
BIAS_GAIN = 2.0


class MfSettings(BiasesSettings):
    """The settings of `mf`."""

    learning_rate: float = 0.01
    shrinkage: float = 11.0
    dimension: Dimension = 64
    """Each user and item has this many latent factors."""

    @classmethod
    def defaults_for_lists(cls) -> dict[str, Value]:
        # On all but a tiny catalogue, the full softmax takes several times as long to reach the same NDCG.
        sampling: dict[str, Value] = {"loss": "sampled-softmax", "negatives": 64, "popularity_power": 0.5}
        return super().defaults_for_lists() | sampling | {"batch_size": 8192, "patience": 4}


class MatrixFactorization(Biases):
    """Scores a pair by the dot product of its user's and its item's factors, plus their biases."""

    settings_class: ClassVar[type[Settings]] = MfSettings
    scoring_cost = 1 / 40
    relative_shrinkage = 2.2

    def __init__(self, features: Features, settings: MfSettings) -> None:
        super().__init__(features, settings)
        self.user = embedding(features.n_users, settings.dimension, scale=0.03)
        self.item = embedding(features.n_items, settings.dimension, scale=0.03)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.to_scores(BIAS_GAIN * self._biases(user, item) + (self.user(user) * self.item(item)).sum(dim=1))

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, float]:
        # The user's bias and the global one change no order, so they are left out and stay zero.
        queries = pad(self.user(user), (0, 1), value=BIAS_GAIN)
        item_vectors = torch.column_stack([self.item.weight, self.by_item])
        return dot_product_loss(queries, item_vectors, item, self.settings, self.sampler, weights), 0.0

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        products: Tensor = (self.scale * self.user(histories.users)) @ self.item.weight.T
        user_terms = self.to_scores(BIAS_GAIN * (self.shared + gather(self.by_user, histories.users)))
        return products.add_(user_terms[:, None]).add_(self.scale * BIAS_GAIN * self.by_item)

    @torch.no_grad()
    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor]:
        # Each side's bias is multiplied by a column of ones on the other side.
        user_terms = self.to_scores(BIAS_GAIN * (self.shared + gather(self.by_user, histories.users)))
        item_terms = self.scale * BIAS_GAIN * self.by_item
        users = torch.column_stack([self.scale * self.user(histories.users), user_terms, torch.ones_like(user_terms)])
        items = torch.column_stack([self.item.weight, torch.ones_like(item_terms), item_terms])
        return users, items
