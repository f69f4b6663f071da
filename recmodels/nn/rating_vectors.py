"""The input and output layers of an autoencoder on sparse rating vectors."""

from typing import Annotated

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_device
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import concat_ranges, gather, offsets_of
from recmodels.settings import Bounds

# This is the prediction for a user or an item without training rows.
DefaultRating = Annotated[float, Bounds(-1_000_000, 1_000_000)]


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
        self.mean = features.target_mean
        # A vector with the mean number of ratings gets a norm of about 1 on any dataset.
        self.scale = max(1.0, features.n_train / n_owners) ** -0.5
        self.sizes = nn.Buffer(torch.zeros(n_owners, dtype=torch.int64))
        self.entry = nn.Buffer(torch.zeros(features.n_train, dtype=torch.int32))
        self.value = nn.Buffer(torch.zeros(features.n_train))
        self.entry_is_rated = nn.Buffer(torch.zeros(n_entries, dtype=torch.bool))
        self.encoder = embedding(n_entries, dimension)
        self.encoder_bias = nn.Parameter(torch.zeros(dimension))
        self.decoder = embedding(n_entries, dimension, scale=0.03)
        self.decoder_bias = nn.Parameter(torch.zeros(n_entries))

    def store_ratings(self, owner: Tensor, entry: Tensor, target: Tensor) -> None:
        """Store the training ratings, which are given as three (rows,) tensors."""
        by_owner = owner.argsort(stable=True)
        self.sizes.copy_(torch.bincount(owner, minlength=len(self.sizes)))
        self.entry.copy_(entry[by_owner])
        self.value.copy_((target[by_owner] - self.mean) * self.scale)
        self.entry_is_rated[entry] = True

    def encode(self, owner: Tensor) -> Tensor:
        """Apply the input layer to the vectors of (rows,) owners, and return (rows, dimension)."""
        unique, inverse = owner.unique(return_inverse=True)
        sizes = self.sizes[unique]
        rated, _ = concat_ranges(offsets_of(self.sizes)[unique], sizes)
        sums = BagSum(self.entry.index_select(0, rated).long(), sizes, gather(self.value, rated))(self.encoder.weight)
        return gather(sums, inverse) + self.encoder_bias

    def decode(self, hidden: Tensor, entry: Tensor) -> Tensor:
        """Reconstruct one entry from each row of the (rows, dimension) hidden layer, and return (rows,)."""
        return (hidden * gather(self.decoder.weight, entry)).sum(dim=1) + gather(self.decoder_bias, entry)

    def has_ratings(self, owner: Tensor, entry: Tensor) -> Tensor:
        """Return a (rows,) mask of the pairs whose owner and entry both have training ratings."""
        return to_device(self.value, (self.sizes[owner] > 0) & self.entry_is_rated[entry])
