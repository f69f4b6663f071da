"""The input and output layers of an autoencoder on sparse rating vectors."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.errors import ModelError
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_device
from recmodels.nn.layers import embedding
from recmodels.nn.pair_index import PairIndex
from recmodels.nn.ragged import concat_ranges, gather, offsets_of
from recmodels.training.pair_settings import PairSettings

AUTO, NONE = "auto", "none"


class AutoencoderSettings(PairSettings):
    """The settings that both autoencoders have."""

    default_rating: str = AUTO
    """This number is predicted for a user or an item without training rows. `auto` is the paper's number of stars,
    converted to the dataset's scale, and `none` leaves the prediction to the network. See
    docs/models.md#the-tag-models."""

    def __post_init__(self) -> None:
        if self.default_rating in (AUTO, NONE):
            return
        try:
            rating = float(self.default_rating)
        except ValueError:
            rating = math.nan
        if not abs(rating) <= torch.finfo(torch.float32).max:
            raise ModelError(
                f"train.default_rating cannot be {self.default_rating!r}.\nGive a number, {AUTO} or {NONE}."
            )
        # A setting has one declared type, but model.json must go on showing a number as a number.
        object.__setattr__(self, "default_rating", rating)

    def default_score(self, features: Features, stars: float) -> float | None:
        """Return the score for a cold user or item, if any. `stars` is the paper's choice, on a scale of five stars."""
        if self.default_rating == NONE:
            return None
        rating = None if self.default_rating == AUTO else float(self.default_rating)
        return features.task.default_score(features, rating, stars)


class RatingVectors(nn.Module):
    """Stores the training ratings as sparse vectors, and encodes and decodes them without making them dense.

    Args:
        features: The statistics of the training rows.
        n_owners: The number of vectors, which is the users in a user-based model and the items in an item-based one.
        n_entries: The length of a vector, which is the size of the other side.
        dimension: The size of the hidden layer.
    """

    def __init__(self, features: Features, n_owners: int, n_entries: int, dimension: int) -> None:
        super().__init__()
        self.has_only_positives = features.task.has_only_positives
        self.mean = features.target_mean
        # A vector with the mean number of ratings gets a norm of about 1 on any dataset.
        self.scale = max(1.0, features.n_train / n_owners) ** -0.5 / features.task.score_unit(features)
        self.sizes = nn.Buffer(torch.zeros(n_owners, dtype=torch.int64))
        self.entry = nn.Buffer(torch.zeros(features.n_train, dtype=torch.int32))
        self.value = nn.Buffer(torch.zeros(features.n_train))
        self.entry_is_rated = nn.Buffer(torch.zeros(n_entries, dtype=torch.bool))
        self.encoder = embedding(n_entries, dimension)
        self.encoder_bias = nn.Parameter(torch.zeros(dimension))
        self.decoder = embedding(n_entries, dimension, scale=0.03)
        self.decoder_bias = nn.Parameter(torch.zeros(n_entries))
        self._hidden: Tensor | None = None

    def store_ratings(self, owner: Tensor, entry: Tensor, target: Tensor) -> None:
        """Store the training ratings, which are given as three (rows,) tensors."""
        by_owner = owner.argsort(stable=True)
        self.sizes.copy_(torch.bincount(owner, minlength=len(self.sizes)))
        self.entry.copy_(entry[by_owner])
        # Centring would turn a vector of positives into zeros.
        values = torch.ones_like(target) if self.has_only_positives else target[by_owner] - self.mean
        self.value.copy_(values * self.scale)
        self.entry_is_rated[entry] = True
        if self.has_only_positives:
            self._index = PairIndex(owner[by_owner], self.entry)

    @contextmanager
    def hiding(self, owner: Tensor, entry: Tensor) -> Iterator[None]:
        """Leave these (rows,) positives out of the vectors inside the block, or a network would learn to copy them."""
        self._hidden = self._index.positions(owner, entry)
        try:
            yield
        finally:
            self._hidden = None

    def encode(self, owner: Tensor) -> Tensor:
        """Apply the input layer to the vectors of (rows,) owners, and return (rows, dimension)."""
        unique, inverse = owner.unique(return_inverse=True)
        sizes = self.sizes[unique]
        rated, _ = concat_ranges(offsets_of(self.sizes)[unique], sizes)
        values = (
            self.value if self._hidden is None else self.value.index_fill(0, to_device(self.value, self._hidden), 0)
        )
        sums = BagSum(self.entry.index_select(0, rated).long(), sizes, gather(values, rated))(self.encoder.weight)
        return gather(sums, inverse) + self.encoder_bias

    def decode(self, hidden: Tensor, entry: Tensor) -> Tensor:
        """Reconstruct one entry from each row of the (rows, dimension) hidden layer, and return (rows,)."""
        return (hidden * gather(self.decoder.weight, entry)).sum(dim=1) + gather(self.decoder_bias, entry)

    def with_default(self, scores: Tensor, owner: Tensor, entry: Tensor, default: float | None) -> Tensor:
        """Give a default in place of those (rows,) scores whose owner or entry has no training ratings."""
        # A list loss trains such items as negatives, and leaves the scores at no level that a default could refer to.
        if default is None or self.has_only_positives:
            return scores
        return scores.where(to_device(self.value, (self.sizes[owner] > 0) & self.entry_is_rated[entry]), default)
