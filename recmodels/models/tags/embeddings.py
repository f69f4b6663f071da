"""What the four tag models add to their paper: whitening, id embeddings, neighbours' profiles and a dot product."""

from functools import partial
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from recmodels.data.dataset import Features, Interactions
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import gather, offsets_of
from recmodels.nn.tag_profiles import ProfileEmbeddings, ProfileProjection, TagSettings
from recmodels.nn.whitening import Whitening
from recmodels.recommender import LIST_TASKS
from recmodels.settings import Bounds, Value

PROFILE_WIDTH, NEIGHBOUR_WIDTH = 256, 64
WHITENING_POWER = 0.5
# All weights share one L2 penalty, so a shorter input shrinks its projection more. A user's tags say less about a
# rating than an item's do.
PROFILE_NORMS = {"user": 0.2, "item": 0.7}
NEIGHBOUR_NORMS = {"user": 0.5, "item": 1.0}
# As in `mf`, the biases need a weaker penalty than the factors.
BIAS_GAIN = 2.0


class TagModelSettings(TagSettings):
    """The settings that the four tag models share."""

    batch_size: int = 2048
    learning_rate: float = 0.01
    shrinkage: float = 22.0
    averaging: float = 2.0
    dimension: int = 32
    """Each profile vector is projected to this length."""
    dropout: float = 0.0
    """Training drops this share of the hidden units."""
    whiten: bool = True
    """If it is true, profile vectors are whitened and given one length. Otherwise they are only centred and scaled. It
    has no effect under `train.embedding=none`. See docs/models.md#the-tag-models."""
    ids: bool = True
    """If it is true, an embedding of the id is added to each projected profile. It has no effect under
    `train.embedding=none`."""
    neighbour_profiles: bool = True
    """If it is true, a user also reads the mean profile of the items in their training rows, and an item that of its
    users. It has no effect under `train.embedding=none`."""
    id_dropout: Annotated[float, Bounds(0, 0.99)] = 0.2
    """In this share of the training rows, the item goes without its id and its neighbours' profiles, as a new item
    does. It has no effect under `train.embedding=none`."""
    dot_product: bool = True
    """If it is true, the dot product of the user and the item, and their biases, are added to the network's output."""

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        return {"whiten": False, "ids": False, "neighbour_profiles": False, "dot_product": False}

    @classmethod
    def unused_under(cls, task: str | None) -> set[str]:
        return super().unused_under(task) | ({"neighbour_profiles"} if task in LIST_TASKS else set())


class TagEmbeddings(ProfileEmbeddings):
    """Embeds users and items as the settings of a tag model ask."""

    def __init__(self, features: Features, settings: TagModelSettings) -> None:
        super().__init__(features, settings.embedding, settings.dimension, partial(SideEmbedding, features, settings))

    def precompute(self, rows: Interactions) -> None:
        """Fill the buffers that depend on the training rows."""
        if isinstance(self.user, SideEmbedding) and isinstance(self.item, SideEmbedding):
            self.user.precompute(rows.user, rows.item, self.item.vectors)
            self.item.precompute(rows.item, rows.user, self.user.vectors)

    def embed_items(self, item: Tensor) -> tuple[Tensor, Tensor | float]:
        """Embed (rows,) items, and also return a factor that is 0 in the rows whose item is treated as new."""
        return self.item.embed(item) if isinstance(self.item, SideEmbedding) else (self.item(item), 1.0)


class SideEmbedding(ProfileProjection):
    """Projects the users' or the items' profiles. Those with training rows get their id and neighbours added."""

    def __init__(self, features: Features, settings: TagModelSettings, side: str) -> None:
        vectors, dimension = features.tensors[f"{side}_vectors"], settings.dimension
        whitened = PROFILE_NORMS[side] * whiten(vectors, PROFILE_WIDTH) if settings.whiten else None
        super().__init__(features, side, dimension, whitened)
        self.ids = embedding(len(vectors), dimension, scale=0.03) if settings.ids else None
        self.neighbours = None
        # Where the rows are all positives, a network would recognise a row's own item in its user's mean.
        if settings.neighbour_profiles and not features.task.has_only_positives:
            self.neighbours = NeighbourProfiles(len(vectors), self.vectors.shape[1], dimension, NEIGHBOUR_NORMS[side])
        self.uses_rows = self.ids is not None or self.neighbours is not None
        self.has_rows = nn.Buffer(torch.zeros(len(vectors)), persistent=self.uses_rows)
        self.id_dropout = settings.id_dropout if side == "item" else 0.0

    def precompute(self, own: Tensor, other: Tensor, other_profiles: Tensor) -> None:
        """Read the training rows, given as the (rows,) indexes on this side and on the other."""
        degree = torch.bincount(own, minlength=len(self.has_rows))
        self.has_rows.copy_(degree > 0)
        if self.neighbours is not None:
            self.neighbours.precompute(other[own.argsort(stable=True)], degree, other_profiles)

    def forward(self, index: Tensor) -> Tensor:
        """Embed (rows,) users or items, and return (rows, dimension)."""
        return self.embed(index)[0]

    def embed(self, index: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return the same, and a (rows,) factor that is 0 where only the profile was used."""
        embedded = super().forward(index)
        if not self.uses_rows:
            return embedded, 1.0
        is_known = gather(self.has_rows, index)
        if self.training:
            # Unlike in ordinary dropout, the rest is not scaled up, because scoring meets both cases too.
            is_known = is_known * (torch.rand_like(is_known) >= self.id_dropout)
        for part in (self.ids, self.neighbours):
            if part is not None:
                embedded = embedded + is_known[:, None] * part(index)
        return embedded, is_known


class NeighbourProfiles(nn.Module):
    """Projects the mean profile of all of a node's neighbours. Like SVD++, it learns from who rated what."""

    def __init__(self, n_nodes: int, profile_width: int, dimension: int, norm: float) -> None:
        super().__init__()
        self.norm, width = norm, min(profile_width, NEIGHBOUR_WIDTH)
        self.means = nn.Buffer(torch.zeros(n_nodes, width))
        self.projection = nn.Linear(width, dimension, bias=False)

    def precompute(self, neighbours: Tensor, degree: Tensor, profiles: Tensor) -> None:
        """Average the rows of `profiles` that `neighbours` lists, node after node, for (nodes,) degrees."""
        means = embedding_bag(neighbours, profiles.cpu(), offsets_of(degree), mode="mean")
        self.means.copy_(self.norm * whiten(means, NEIGHBOUR_WIDTH))

    def forward(self, index: Tensor) -> Tensor:
        """Return the (rows, dimension) projections for (rows,) nodes."""
        projected: Tensor = self.projection(gather(self.means, index))
        return projected


def whiten(vectors: Tensor, width: int) -> Tensor:
    """Whiten (n, dimension) vectors into at most `width` columns, and give them unit length. Zero stays zero."""
    # Once it is centred, the mean of a few vectors is far longer than that of many, and would count for more.
    return normalize(Whitening.fit(vectors, width, WHITENING_POWER)(vectors))


def biased_dot_product(users: Tensor, items: Tensor) -> Tensor:
    """Score pairs of (pairs, dimension) embeddings whose first element is a bias, and return (pairs, 1)."""
    return BIAS_GAIN * (users[:, :1] + items[:, :1]) + (users[:, 1:] * items[:, 1:]).sum(dim=1, keepdim=True)
