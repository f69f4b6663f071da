"""Item-based AutoRec: Sedhain, Menon, Sanner and Xie, "Autoencoders Meet Collaborative Filtering", WWW 2015."""

from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.rating_vectors import RatingVectors
from recmodels.settings import AutoRecSettings

# The sigmoid's slope is a quarter, which the L2 penalty would otherwise have to pay for.
ENCODER_GAIN = 4.0


class AutoRec(NeuralRecommender):
    def __init__(self, features: Features, settings: AutoRecSettings) -> None:
        super().__init__(features)
        self.default = settings.default_rating if features.task == "ratings" else 0.0
        self.ratings = RatingVectors(features, features.n_items, features.n_users, settings.dimension)

    def fit(self, rows: Interactions) -> None:
        self.ratings.remember(rows.item, rows.user, rows.target)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        hidden = (ENCODER_GAIN * self.ratings.encode(item)).sigmoid() - 0.5
        return self.with_offset(self.ratings.decode(hidden, user)).where(self.ratings.knows(item, user), self.default)
