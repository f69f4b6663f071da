"""The tag-aware autoencoder of Boudiba and Dkaki (CIRCLE 2022), equation 9."""

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.rating_vectors import RatingVectors
from recmodels.nn.tag_profiles import Profiles
from recmodels.settings import TagAutoencoderSettings


class TagAutoencoder(NeuralRecommender):
    """It reads and reconstructs the user's training ratings beside the product of the two profiles."""

    def __init__(self, features: Features, settings: TagAutoencoderSettings) -> None:
        super().__init__(features)
        dimension = settings.dimension
        self.default = settings.default_rating if features.task == "ratings" else 0.0
        self.ratings = RatingVectors(features, features.n_users, features.n_items, dimension)
        self.profiles = Profiles(features, settings.embedding, dimension)
        self.tags_in = nn.Linear(dimension, dimension, bias=False)
        self.hidden = nn.Sequential(nn.Tanh(), nn.Dropout(settings.dropout), nn.Linear(dimension, dimension), nn.Tanh())
        self.tags_out = nn.Linear(dimension, dimension)
        # The part of the decoder that all items share, so that a rare item need not learn it alone.
        self.shared_out = nn.Linear(dimension, 1)

    def fit(self, rows: Interactions) -> None:
        self.ratings.remember(rows.user, rows.item, rows.target)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        ratings, _ = self._reconstructed(user, item)
        return ratings.where(self.ratings.knows(user, item), self.default)

    def training_output(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor]:
        return self._reconstructed(rows.user[batch], rows.item[batch])

    def _reconstructed(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """The rating, and the loss on the tag term."""
        tags = self.profiles.user(user) * self.profiles.item(item)
        hidden = self.hidden(self.ratings.encode(user) + self.tags_in(tags))
        ratings = self.ratings.decode(hidden, item) + self.shared_out(hidden).flatten()
        # Detached, or the projections would learn to be zero, which is the easiest to reconstruct.
        return self.with_offset(ratings), mse_loss(self.tags_out(hidden), tags.detach())
