"""Item-based AutoRec: Sedhain, Menon, Sanner and Xie, "Autoencoders Meet Collaborative Filtering", WWW 2015."""

from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.rating_vectors import DefaultRating, RatingVectors
from recmodels.settings import Dimension
from recmodels.training.trainer import TrainerSettings

# This cancels the sigmoid's slope of a quarter, which would otherwise need larger weights under the L2 penalty.
ENCODER_GAIN = 4.0


class AutoRecSettings(TrainerSettings):
    """The settings of `autorec`. `dimension` is the size of the hidden layer."""

    learning_rate: float = 2e-3
    shrinkage: float = 40.0
    dimension: Dimension = 200
    default_rating: DefaultRating = 3.0


class AutoRec(NeuralRecommender):
    """Reconstructs an item's vector of training ratings through one hidden layer."""

    settings_class = AutoRecSettings

    def __init__(self, features: Features, settings: AutoRecSettings) -> None:
        super().__init__(features, settings)
        self.default = self.task.default_score(settings.default_rating)
        self.ratings = RatingVectors(features, features.n_items, features.n_users, settings.dimension)

    def precompute(self, rows: Interactions) -> None:
        self.ratings.store_ratings(rows.item, rows.user, rows.target)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        hidden = (ENCODER_GAIN * self.ratings.encode(item)).sigmoid() - 0.5
        return self.to_scores(self.ratings.decode(hidden, user)).where(
            self.ratings.has_ratings(item, user), self.default
        )
