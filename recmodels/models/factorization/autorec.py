"""Item-based AutoRec: Sedhain, Menon, Sanner and Xie, "Autoencoders Meet Collaborative Filtering", WWW 2015."""

from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.models.pairs import PairRecommender
from recmodels.nn.rating_vectors import AutoencoderSettings, RatingVectors
from recmodels.settings import Dimension

# This cancels the sigmoid's slope of a quarter, which would otherwise need larger weights under the L2 penalty.
ENCODER_GAIN = 4.0
# The paper predicts this rating for a user or item without training rows.
DEFAULT_STARS = 3.0


class AutoRecSettings(AutoencoderSettings):
    """The settings of `autorec`."""

    learning_rate: float = 2e-3
    shrinkage: float = 40.0
    dimension: Dimension = 200
    """The autoencoder's hidden layer has this width."""


class AutoRec(PairRecommender):
    """Reconstructs an item's vector of training ratings through one hidden layer."""

    settings_class = AutoRecSettings
    scoring_cost = 1 / 12

    def __init__(self, features: Features, settings: AutoRecSettings) -> None:
        super().__init__(features, settings)
        self.default_score = settings.default_score(features, DEFAULT_STARS)
        self.ratings = RatingVectors(features, features.n_items, features.n_users, settings.dimension)

    def precompute(self, rows: Interactions) -> None:
        super().precompute(rows)
        self.ratings.store_ratings(rows.item, rows.user, rows.target)

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | float]:
        with self.ratings.hiding(item, user):
            return super().list_loss(user, item, weights)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        hidden = (ENCODER_GAIN * self.ratings.encode(item)).sigmoid() - 0.5
        scores = self.to_scores(self.ratings.decode(hidden, user))
        return self.ratings.with_default(scores, item, user, self.default_score)
