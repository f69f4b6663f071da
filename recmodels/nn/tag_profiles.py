"""Equations 6 and 7 of the tag paper: users and items as projections of their tag vectors."""

from typing import Literal

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEMS, USERS
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import gather, unique_padded
from recmodels.settings import Dimension, Dropout
from recmodels.training.trainer import TrainerSettings

# Of a typical vector, in any dimension. Adam moves all weights of a projection at once, so that with longer
# vectors a few steps saturate a tanh.
LENGTH = 4.0


Embedding = Literal["bert", "word2vec", "none"]


def vector_files(embedding: Embedding, *tables: str) -> tuple[str, ...]:
    """Return the dataset's files that hold an encoder's vectors for these tables."""
    return () if embedding == "none" else tuple(f"embeddings/{embedding}/{table}" for table in tables)


class TagSettings(TrainerSettings):
    """The settings that every model on tag embeddings has."""

    batch_size: int = 1024
    learning_rate: float = 2e-3
    shrinkage: float = 5.0
    embedding: Embedding = "bert"
    dimension: Dimension = 100
    dropout: Dropout = 0.1

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), *vector_files(self.embedding, USERS, ITEMS))


def standardised(vectors: Tensor, present: Tensor) -> Tensor:
    """BERT's [CLS] vectors are nearly parallel, so what tells them apart is small beside their mean."""
    standard = torch.zeros_like(vectors)
    if present.any():
        centred = vectors[present] - vectors[present].mean(dim=0)
        standard[present] = centred * LENGTH / centred.square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
    return standard


class ProjectedProfiles(nn.Module):
    """The projection E or F of one side's profile vectors. Everyone without tags shares the projection's bias."""

    def __init__(self, features: Features, side: str, dimension: int) -> None:
        super().__init__()
        vectors, n_tags = features.tensors[f"{side}_vectors"], features.tensors[f"{side}_n_tags"]
        self.vectors = nn.Buffer(standardised(vectors, n_tags > 0), persistent=False)
        self.projection = nn.Linear(vectors.shape[1], dimension)

    def forward(self, index: Tensor) -> Tensor:
        distinct, positions = unique_padded(index)
        return gather(self.projection(gather(self.vectors, distinct)), positions)


class Profiles(nn.Module):
    """Both sides, known by their tag vectors alone, or with no embedding by their ids alone."""

    def __init__(self, features: Features, kind: Embedding, dimension: int) -> None:
        super().__init__()
        self.n_users = features.n_users
        self.user, self.item = (
            embedding(count, dimension) if kind == "none" else ProjectedProfiles(features, side, dimension)
            for side, count in (("user", features.n_users), ("item", features.n_items))
        )

    def forward(self, node: Tensor) -> Tensor:
        """Of nodes in ascending order, which number the users and then the items."""
        is_user = node < self.n_users
        return torch.cat([self.user(node[is_user]), self.item(node[~is_user] - self.n_users)])
