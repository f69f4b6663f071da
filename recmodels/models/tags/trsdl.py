"""TRSDL: Liang, Zheng, Chen, Sangaiah and Zhao, Applied Sciences 8(5), 2018. docs/models.md says what is inferred."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, to_float32
from recmodels.nn.tag_profiles import ProjectedProfiles, standardised
from recmodels.settings import TrsdlSettings


class Trsdl(NeuralRecommender):
    """A deep network on an item's profile, an LSTM on a user's tags in order of time, and a regression on both."""

    def __init__(self, features: Features, settings: TrsdlSettings) -> None:
        super().__init__(features)
        dimension, vectors = settings.dimension, features.tensors["tag_vectors"]
        tags, sequences = latest_tags(features, settings.history).unique(return_inverse=True)
        self.sequences = nn.Buffer(sequences, persistent=False)
        # Padding, which is tag -1, reads as zeros.
        self.vectors = nn.Buffer(standardised(vectors[tags], tags >= 0), persistent=False)
        self.lstm = nn.LSTM(vectors.shape[1], dimension, batch_first=True)
        self.item = nn.Sequential(
            ProjectedProfiles(features, "item", dimension),
            nn.ReLU(),
            mlp(dimension, dimension, max(0, settings.layers - 2), dimension, settings.dropout),
        )
        self.regressor = mlp(2 * dimension, dimension, 1, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        distinct, positions = user.unique(return_inverse=True)
        # oneDNN has no bfloat16 LSTM for older processors.
        with torch.autocast(self.vectors.device.type, enabled=False):
            _, (last, _) = self.lstm(self.vectors[to_device(self.vectors, self.sequences[distinct])])
        both = torch.cat([gather(last[0], positions), to_float32(self.item(item))], dim=1)
        return self.with_offset(self.regressor(both))


def latest_tags(features: Features, length: int) -> Tensor:
    """For each user the last `length` tags, ending with the latest, and -1 before those of a user with fewer."""
    user, by_user = features.tensors["tagging_user"].sort(stable=True)
    tag = features.tensors["tagging_tag"][by_user]
    from_end = torch.searchsorted(user, user, right=True) - torch.arange(len(user))
    kept = (user >= 0) & (from_end <= length)
    sequences = torch.full((features.n_users, length), -1)
    sequences[user[kept], length - from_end[kept]] = tag[kept]
    return sequences
