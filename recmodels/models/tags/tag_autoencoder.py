"""The tag-aware autoencoder of Boudiba and Dkaki (CIRCLE 2022), equation 9."""

from torch import Tensor, nn
from torch.nn.functional import mse_loss

from recmodels.data.dataset import Features, Interactions
from recmodels.models.pairs import PairRecommender
from recmodels.models.tags.embeddings import TagEmbeddings, TagModelSettings, biased_dot_product
from recmodels.nn.rating_vectors import NONE, AutoencoderSettings, RatingVectors

# The paper predicts this rating for a user or item without training rows.
DEFAULT_STARS = 2.5


class TagAutoencoderSettings(TagModelSettings, AutoencoderSettings):
    """The settings of `tag-autoencoder`."""

    default_rating: str = NONE


class TagAutoencoder(PairRecommender):
    """Reconstructs a user's training ratings together with the product of the user's and the item's profile."""

    settings_class = TagAutoencoderSettings
    version = 3

    def __init__(self, features: Features, settings: TagAutoencoderSettings) -> None:
        super().__init__(features, settings)
        dimension = settings.dimension
        self.default_score = settings.default_score(features, DEFAULT_STARS)
        self.ratings = RatingVectors(features, features.n_users, features.n_items, dimension)
        self.profiles = TagEmbeddings(features, settings)
        self.tags_in = nn.Linear(dimension, dimension, bias=False)
        self.hidden = nn.Sequential(nn.Tanh(), nn.Dropout(settings.dropout), nn.Linear(dimension, dimension), nn.Tanh())
        self.tags_out = nn.Linear(dimension, dimension)
        # All items share this part of the decoder, so that a rare item need not learn it alone.
        self.shared_out = nn.Linear(dimension, 1)

    def precompute(self, rows: Interactions) -> None:
        super().precompute(rows)
        self.ratings.store_ratings(rows.user, rows.item, rows.target)
        self.profiles.precompute(rows)

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | float]:
        with self.ratings.hiding(user, item):
            return super().list_loss(user, item, weights)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        ratings, _ = self.scores_and_penalty(user, item)
        return self.ratings.with_default(ratings, user, item, self.default_score)

    def scores_and_penalty(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (pairs,) scores, and the reconstruction loss of the product of the profiles."""
        users = self.profiles.user(user)
        items, is_known = self.profiles.embed_items(item)
        profile_product = users * items
        hidden = self.hidden(self.ratings.encode(user) + self.tags_in(profile_product))
        # An item's row of the decoder is a second id embedding, so it is left out together with the first.
        ratings = is_known * self.ratings.decode(hidden, item) + self.shared_out(hidden).flatten()
        if self.settings.dot_product:
            ratings = ratings + biased_dot_product(users, items).flatten()
        # The target is detached, or the projections would collapse to zero, which is easiest to reconstruct.
        return self.to_scores(ratings), mse_loss(self.tags_out(hidden), profile_product.detach())
