"""Users and items as projections of their tag profiles: equations 6 and 7 of Boudiba and Dkaki (CIRCLE 2022)."""

from collections.abc import Callable, Collection
from typing import Literal

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEMS, USERS
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import gather, unique_padded
from recmodels.settings import Dimension, Dropout, Value
from recmodels.training.pair_settings import PairSettings

# Profiles are scaled to this root mean square norm. Adam moves all weights of a projection at once, so with longer
# vectors a few steps would saturate a tanh.
PROFILE_NORM = 4.0

EncoderName = Literal["bert", "word2vec", "none"]
ENCODERS: tuple[EncoderName, ...] = ("bert", "word2vec")


def vector_files(embedding: EncoderName, *tables: str) -> tuple[str, ...]:
    """Return the dataset's files that hold an encoder's vectors for these tables."""
    return () if embedding == "none" else tuple(f"embeddings/{embedding}/{table}" for table in tables)


class TagSettings(PairSettings):
    """The settings that every model on tag embeddings has."""

    batch_size: int = 1024
    learning_rate: float = 2e-3
    shrinkage: float = 5.0
    embedding: EncoderName = "bert"
    """The profile vectors come from this encoder. If the dataset has only one, that is the default. With `none`, the
    model learns id embeddings in their place."""
    dimension: Dimension = 100
    """Projected profiles and hidden states have this length."""
    dropout: Dropout = 0.1
    """Training drops this share of the hidden units."""

    @classmethod
    def defaults_for(cls, tables: Collection[str]) -> dict[str, Value]:
        """Default to the other encoder if the dataset has only that one."""
        present = [encoder for encoder in ENCODERS if vector_files(encoder, ITEMS)[0] in tables]
        return {"embedding": present[0]} if len(present) == 1 else {}

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), *vector_files(self.embedding, USERS, ITEMS))


def standardise(vectors: Tensor, is_present: Tensor) -> Tensor:
    """Centre and scale the rows of (n, dimension) vectors that an (n,) mask picks, and set the others to zero.

    BERT's [CLS] vectors are nearly parallel, so their differences are small compared with their mean.
    """
    scaled = torch.zeros_like(vectors)
    if is_present.any():
        centred = vectors[is_present] - vectors[is_present].mean(dim=0)
        scaled[is_present] = centred * PROFILE_NORM / centred.square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
    return scaled


class ProfileProjection(nn.Module):
    """The paper's projection E or F of one side's profiles. A user or item without tags gets its bias.

    It reads the side's standardised vectors, unless it is given (users or items, width) `whitened` ones.
    """

    def __init__(self, features: Features, side: str, dimension: int, whitened: Tensor | None = None) -> None:
        super().__init__()
        if whitened is None:
            vectors, n_tags = features.tensors[f"{side}_vectors"], features.tensors[f"{side}_n_tags"]
            self.vectors = nn.Buffer(standardise(vectors, n_tags > 0), persistent=False)
        else:
            # These are saved, because another machine's rounding can rotate components of nearly equal variance.
            self.vectors = nn.Buffer(whitened)
        self.projection = nn.Linear(self.vectors.shape[1], dimension)

    def forward(self, index: Tensor) -> Tensor:
        """Project the profiles of (rows,) users or items, and return (rows, dimension)."""
        unique, inverse = unique_padded(index)
        return gather(self.projection(gather(self.vectors, unique)), inverse)


class ProfileEmbeddings(nn.Module):
    """Embeds users and items by their tag profiles, or by their ids if the encoder is "none".

    `project` builds the module for the side "user" or "item", which by default is a ProfileProjection.
    """

    def __init__(
        self,
        features: Features,
        encoder: EncoderName,
        dimension: int,
        project: Callable[[str], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        project = project or (lambda side: ProfileProjection(features, side, dimension))
        self.n_users = features.n_users
        self.user, self.item = (
            embedding(count, dimension) if encoder == "none" else project(side)
            for side, count in (("user", features.n_users), ("item", features.n_items))
        )

    def forward(self, node: Tensor) -> Tensor:
        """Embed sorted (nodes,), in which items are numbered after users, and return (nodes, dimension)."""
        is_user = node < self.n_users
        return torch.cat([self.user(node[is_user]), self.item(node[~is_user] - self.n_users)])
