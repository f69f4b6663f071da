"""TRSDL: Liang, Zheng, Chen, Sangaiah and Zhao, Applied Sciences 8(5), 2018. docs/models.md says what is inferred."""

from contextlib import nullcontext
from typing import Annotated

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import INTERACTIONS, ITEMS, PROFILE_TAGS, TAGS, USERS
from recmodels.errors import ModelError
from recmodels.models.pairs import PairRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, to_float32
from recmodels.nn.tag_profiles import EncoderName, ProfileProjection, TagSettings, standardise, vector_files
from recmodels.settings import Bounds, LayerCount


class TrsdlSettings(TagSettings):
    """The settings of `trsdl`."""

    batch_size: int = 2048
    learning_rate: float = 4e-3
    embedding: EncoderName = "word2vec"
    """The tags' vectors come from this encoder, which cannot be `none`. If the dataset has only one encoder, that is
    the default."""
    layers: LayerCount = 2
    """The item's network has this many layers, and at least two."""
    history: Annotated[int, Bounds(1, 1000)] = 20
    """The LSTM reads this many of a user's latest tags."""

    def __post_init__(self) -> None:
        if self.embedding == "none":
            raise ModelError("trsdl cannot be trained without tags.\nSet train.embedding to word2vec or bert.")

    def required_tables(self) -> tuple[str, ...]:
        return (INTERACTIONS, USERS, ITEMS, *vector_files(self.embedding, ITEMS, TAGS), PROFILE_TAGS)


class Trsdl(PairRecommender):
    """Applies an MLP to an item's profile and an LSTM to a user's tags in order of time, and regresses on both."""

    settings_class = TrsdlSettings

    def __init__(self, features: Features, settings: TrsdlSettings) -> None:
        super().__init__(features, settings)
        dimension, vectors = settings.dimension, features.tensors["tag_vectors"]
        tags, sequences = latest_tags(features, settings.history).unique(return_inverse=True)
        self.sequences = nn.Buffer(sequences, persistent=False)
        # The padding tag, -1, gets a zero vector.
        self.vectors = nn.Buffer(standardise(vectors[tags], tags >= 0), persistent=False)
        self.lstm = nn.LSTM(vectors.shape[1], dimension, batch_first=True)
        self.item = nn.Sequential(
            ProfileProjection(features, "item", dimension),
            nn.ReLU(),
            mlp(dimension, dimension, max(0, settings.layers - 2), dimension, settings.dropout),
        )
        self.regressor = mlp(2 * dimension, dimension, 1, 1, settings.dropout)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        unique, inverse = user.unique(return_inverse=True)
        # Scores are computed without cuDNN, which would round to TF32. It would also warn and copy the weights at each
        # call of the trainer's averaged copy, in which they do not lie in one block.
        backend = nullcontext() if self.training or self.vectors.is_cpu else torch.backends.cudnn.flags(enabled=False)
        # oneDNN has no bfloat16 LSTM for older processors.
        with backend, torch.autocast(self.vectors.device.type, enabled=False):
            _, (last, _) = self.lstm(self.vectors[to_device(self.vectors, self.sequences[unique])])
        both = torch.cat([gather(last[0], inverse), to_float32(self.item(item))], dim=1)
        return self.to_scores(self.regressor(both))


def latest_tags(features: Features, length: int) -> Tensor:
    """Return each user's latest tags as a (users, length) tensor, oldest first and left-padded with -1."""
    user, by_user = features.tensors["tagging_user"].sort(stable=True)
    tag = features.tensors["tagging_tag"][by_user]
    from_end = torch.searchsorted(user, user, right=True) - torch.arange(len(user))
    kept = (user >= 0) & (from_end <= length)
    sequences = torch.full((features.n_users, length), -1)
    sequences[user[kept], length - from_end[kept]] = tag[kept]
    return sequences
