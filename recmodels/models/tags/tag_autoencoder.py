"""The tag-aware autoencoder of Boudiba and Dkaki (CIRCLE 2022), equation 9."""

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.rating_vectors import DefaultRating, RatingVectors
from recmodels.nn.tag_profiles import Profiles, TagSettings


class TagAutoencoderSettings(TagSettings):
    default_rating: DefaultRating = 2.5


class TagAutoencoder(NeuralRecommender):
    """It reads and reconstructs the user's training ratings beside the product of the two profiles."""

    settings_class = TagAutoencoderSettings

    def __init__(self, features: Features, settings: TagAutoencoderSettings) -> None:
        super().__init__(features, settings)
        dimension = settings.dimension
        self.default = self.task.default_score(settings.default_rating)
        self.ratings = RatingVectors(features, features.n_users, features.n_items, dimension)
        self.profiles = Profiles(features, settings.embedding, dimension)
        self.tags_in = nn.Linear(dimension, dimension, bias=False)
        self.hidden = nn.Sequential(nn.Tanh(), nn.Dropout(settings.dropout), nn.Linear(dimension, dimension), nn.Tanh())
        self.tags_out = nn.Linear(dimension, dimension)
        # The part of the decoder that all items share, so that a rare item need not learn it alone.
        self.shared_out = nn.Linear(dimension, 1)

    def precompute(self, rows: Interactions) -> None:
        self.ratings.remember(rows.user, rows.item, rows.target)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        ratings, _ = self._reconstructed(user, item)
        return ratings.where(self.ratings.knows(user, item), self.default)

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor]:
        return self._reconstructed(rows.user[batch], rows.item[batch])

    def _reconstructed(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """The rating, and the loss on the tag term."""
        tags = self.profiles.user(user) * self.profiles.item(item)
        hidden = self.hidden(self.ratings.encode(user) + self.tags_in(tags))
        ratings = self.ratings.decode(hidden, item) + self.shared_out(hidden).flatten()
        # Detached, or the projections would learn to be zero, which is the easiest to reconstruct.
        return self.to_scores(ratings), mse_loss(self.tags_out(hidden), tags.detach())
