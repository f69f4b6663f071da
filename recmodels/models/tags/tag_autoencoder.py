"""The tag-aware autoencoder of Boudiba and Dkaki (CIRCLE 2022), equation 9."""

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.rating_vectors import DefaultRating, RatingVectors
from recmodels.nn.tag_profiles import ProfileEmbeddings, TagSettings


class TagAutoencoderSettings(TagSettings):
    """The settings of `tag-autoencoder`."""

    default_rating: DefaultRating = 2.5


class TagAutoencoder(NeuralRecommender):
    """Reconstructs a user's training ratings together with the product of the user's and the item's profile."""

    settings_class = TagAutoencoderSettings

    def __init__(self, features: Features, settings: TagAutoencoderSettings) -> None:
        super().__init__(features, settings)
        dimension = settings.dimension
        self.default = self.task.default_score(settings.default_rating)
        self.ratings = RatingVectors(features, features.n_users, features.n_items, dimension)
        self.profiles = ProfileEmbeddings(features, settings.embedding, dimension)
        self.tags_in = nn.Linear(dimension, dimension, bias=False)
        self.hidden = nn.Sequential(nn.Tanh(), nn.Dropout(settings.dropout), nn.Linear(dimension, dimension), nn.Tanh())
        self.tags_out = nn.Linear(dimension, dimension)
        # All items share this part of the decoder, so that a rare item need not learn it alone.
        self.shared_out = nn.Linear(dimension, 1)

    def precompute(self, rows: Interactions) -> None:
        self.ratings.store_ratings(rows.user, rows.item, rows.target)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        ratings, _ = self._reconstruct(user, item)
        return ratings.where(self.ratings.has_ratings(user, item), self.default)

    def training_scores(self, rows: Interactions, batch: Tensor) -> tuple[Tensor, Tensor]:
        return self._reconstruct(rows.user[batch], rows.item[batch])

    def _reconstruct(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (pairs,) scores, and the reconstruction loss of the product of the profiles."""
        tags = self.profiles.user(user) * self.profiles.item(item)
        hidden = self.hidden(self.ratings.encode(user) + self.tags_in(tags))
        ratings = self.ratings.decode(hidden, item) + self.shared_out(hidden).flatten()
        # The target is detached, or the projections would collapse to zero, which is easiest to reconstruct.
        return self.to_scores(ratings), mse_loss(self.tags_out(hidden), tags.detach())
