"""LightGCN: He and others, "Simplifying and Powering Graph Convolution Network for Recommendation", SIGIR 2020."""

from typing import Annotated, Any, Literal, Self

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.models.pairs import PairRecommender
from recmodels.nn.bag_sum import sum_bags
from recmodels.nn.device import to_device
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import gather, offsets_of
from recmodels.recommender import LIST_TASKS, FitContext
from recmodels.settings import Choice, Dimension, LayerCount, LogUniform
from recmodels.tasks.list_losses import ListLossSettings, dot_product_loss
from recmodels.training.pair_settings import BY_DENSITY, Shrinkage
from recmodels.training.trainer import TrainerSettings


class LightGcnSettings(ListLossSettings, TrainerSettings):
    """The settings of `lightgcn`."""

    patience: int = 4
    # Every step propagates over the whole graph, whatever its batch. So an epoch takes few steps, and long ones.
    batch_size: int = 65_536
    learning_rate: Annotated[float, LogUniform(5e-3, 0.2)] = 0.05
    shrinkage: Annotated[Shrinkage, LogUniform(0.05, 20.0)] = BY_DENSITY
    """It is the same L2 penalty as that of `mf`, and -1 follows the density of the data."""
    dimension: Dimension = 64
    """Each user and item has an embedding of this length."""
    layers: Annotated[LayerCount, Choice([1, 2, 3, 4])] = 3
    """The embeddings go through this many rounds of propagation."""
    loss: Literal["auto", "softmax", "sampled-softmax", "bpr"] = "sampled-softmax"
    negatives: int = 32


class LightGcn(PairRecommender):
    """Smooths id embeddings over the graph of training interactions, and scores a pair by their dot product.

    Nodes are numbered with the users first, and then the items.
    """

    tasks = LIST_TASKS
    settings_class = LightGcnSettings
    scoring_cost = 1 / 40
    relative_shrinkage = 0.25
    version = 1

    def __init__(self, features: Features, settings: LightGcnSettings) -> None:
        super().__init__(features, settings)
        self.sides = [features.n_users, features.n_items]
        self.embedding = embedding(sum(self.sides), settings.dimension)
        self.propagation = Propagation(settings.layers)
        # Scoring reads the propagated embeddings from here, so a saved model needs no graph.
        self.vectors = nn.Buffer(torch.zeros(sum(self.sides), settings.dimension))
        self._has_graph = self._vectors_are_stale = False

    def precompute(self, train: Interactions) -> None:
        super().precompute(train)
        self.propagation.set_edges(train.user, train.item + self.features.n_users, self.vectors)
        self._has_graph = True

    def train(self, mode: bool = True) -> Self:
        # The trainer sets the mode whenever it has changed the embeddings and is about to score.
        self._vectors_are_stale = self._has_graph
        return super().train(mode)

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, float]:
        users, items = self.propagation(self.embedding.weight).split(self.sides)
        return dot_product_loss(gather(users, user), items, item, self.settings, self.sampler, weights), 0.0

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> dict[str, Any]:
        log = super().fit(train, valid, context)
        self._refresh_vectors()
        return log

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        users, items = self._scoring_vectors()
        return (gather(users, user) * gather(items, item)).sum(dim=1)

    def score_items(self, histories: Histories) -> Tensor:
        users, items = self._scoring_vectors()
        return gather(users, histories.users) @ items.T

    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor]:
        users, items = self._scoring_vectors()
        return gather(users, histories.users), items

    def _scoring_vectors(self) -> tuple[Tensor, Tensor]:
        """Return the (users, dimension) and (items, dimension) propagated embeddings, without a gradient."""
        if self._vectors_are_stale:
            self._refresh_vectors()
        return self.vectors[: self.features.n_users], self.vectors[self.features.n_users :]

    @torch.no_grad()
    def _refresh_vectors(self) -> None:
        self.vectors.copy_(self.propagation(self.embedding.weight))
        self._vectors_are_stale = False


class Propagation(nn.Module):
    """Maps (nodes, dimension) embeddings E to the mean of E, AE, ..., A^layers E.

    A is the adjacency matrix, with each entry divided by the square roots of the degrees of both its nodes.
    """

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.layers = layers
        # These are the rows of A, in compressed sparse form.
        self.neighbours: Tensor = nn.Buffer(torch.zeros(0, dtype=torch.int64), persistent=False)
        self.starts: Tensor = nn.Buffer(torch.zeros(0, dtype=torch.int64), persistent=False)
        self.values: Tensor = nn.Buffer(torch.zeros(0), persistent=False)

    def set_edges(self, source: Tensor, target: Tensor, embeddings: Tensor) -> None:
        """Build A for these embeddings from the (edges,) ends of undirected edges. A repeated edge counts once."""
        n_nodes = len(embeddings)
        entries = torch.cat([source * n_nodes + target, target * n_nodes + source]).unique()
        node, self.neighbours = entries // n_nodes, entries % n_nodes
        degree = torch.bincount(node, minlength=n_nodes)
        self.starts = offsets_of(degree)
        self.values = (degree[node] * degree[self.neighbours]).rsqrt().to(embeddings.device)

    def forward(self, embeddings: Tensor) -> Tensor:
        propagated: Tensor = _SymmetricMap.apply(embeddings, self._propagate)  # type: ignore[no-untyped-call]
        return propagated

    def _propagate(self, embeddings: Tensor) -> Tensor:
        neighbours, starts = to_device(embeddings, self.neighbours), to_device(embeddings, self.starts)
        layer, total = embeddings, embeddings.clone()
        for _ in range(self.layers):
            layer = sum_bags(layer, neighbours, starts, self.values)
            total += layer
        return total.div_(self.layers + 1)


class _SymmetricMap(torch.autograd.Function):
    """Applies a linear map that equals its transpose, whose backward pass is therefore the map itself."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, linear_map: Any) -> Tensor:
        ctx.linear_map = linear_map
        mapped: Tensor = linear_map(values)
        return mapped

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.linear_map(gradient), None
