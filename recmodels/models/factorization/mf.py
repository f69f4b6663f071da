"""Matrix factorization with biases: Koren, Bell and Volinsky, IEEE Computer 2009."""

from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.models.baselines.biases import Biases
from recmodels.nn.layers import embedding
from recmodels.settings import MfSettings

# One penalty serves all weights. Biases need a weaker one than factors, and get it by counting this much more.
BIAS_GAIN = 2.0


class MatrixFactorization(Biases):
    def __init__(self, features: Features, settings: MfSettings) -> None:
        super().__init__(features, settings)
        self.user = embedding(features.n_users, settings.dimension, scale=0.03)
        self.item = embedding(features.n_items, settings.dimension, scale=0.03)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        biases = super().forward(user, item) - self.offset
        return self.with_offset(BIAS_GAIN * biases + (self.user(user) * self.item(item)).sum(dim=1))
