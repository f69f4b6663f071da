"""The two ends of an autoencoder on rating vectors, without ever forming one."""

from typing import Annotated

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.nn.device import to_device
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import concat_ranges, gather, offsets_of
from recmodels.nn.row_sums import RowSums
from recmodels.settings import Bounds

# The prediction for a user or an item without training rows.
DefaultRating = Annotated[float, Bounds(-1_000_000, 1_000_000)]


class RatingVectors(nn.Module):
    """Each owner's training ratings, as a sparse vector with one entry for each of the other side."""

    def __init__(self, features: Features, n_owners: int, n_entries: int, dimension: int) -> None:
        super().__init__()
        self.mean = features.target_mean
        # A vector of the usual length gets a norm of about 1, whatever the dataset.
        self.scale = max(1.0, features.n_train / n_owners) ** -0.5
        self.sizes = nn.Buffer(torch.zeros(n_owners, dtype=torch.int64))
        self.entry = nn.Buffer(torch.zeros(features.n_train, dtype=torch.int32))
        self.value = nn.Buffer(torch.zeros(features.n_train))
        self.entry_is_rated = nn.Buffer(torch.zeros(n_entries, dtype=torch.bool))
        self.encoder = embedding(n_entries, dimension)
        self.encoder_bias = nn.Parameter(torch.zeros(dimension))
        self.decoder = embedding(n_entries, dimension, scale=0.03)
        self.decoder_bias = nn.Parameter(torch.zeros(n_entries))

    def remember(self, owner: Tensor, entry: Tensor, target: Tensor) -> None:
        by_owner = owner.argsort(stable=True)
        self.sizes.copy_(torch.bincount(owner, minlength=len(self.sizes)))
        self.entry.copy_(entry[by_owner])
        self.value.copy_((target[by_owner] - self.mean) * self.scale)
        self.entry_is_rated[entry] = True

    def encode(self, owner: Tensor) -> Tensor:
        distinct, positions = owner.unique(return_inverse=True)
        sizes = self.sizes[distinct]
        rated, _ = concat_ranges(offsets_of(self.sizes)[distinct], sizes)
        sums = RowSums(self.entry.index_select(0, rated).long(), sizes, gather(self.value, rated))(self.encoder.weight)
        return gather(sums, positions) + self.encoder_bias

    def decode(self, hidden: Tensor, entry: Tensor) -> Tensor:
        return (hidden * gather(self.decoder.weight, entry)).sum(dim=1) + gather(self.decoder_bias, entry)

    def knows(self, owner: Tensor, entry: Tensor) -> Tensor:
        return to_device(self.value, (self.sizes[owner] > 0) & self.entry_is_rated[entry])
