"""What the models on the graph of ratings share: two sampled layers, and a regression on an edge's two ends."""

from collections.abc import Callable
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from recmodels.data.dataset import Features, Interactions
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, offsets_of, to_float32, unique_padded
from recmodels.nn.tag_profiles import TagSettings
from recmodels.settings import Bounds, Choice, Dimension, Dropout, LayerCount
from recmodels.training.trainer import TrainerSettings

DEPTH = 2
# Scoring uses one fixed, larger sample, so that a row's score is the same every time.
SCORING_NEIGHBOURS = 32


class SampledGraphSettings(TrainerSettings):
    """The settings that every model on a sampled graph has."""

    dimension: Dimension = 64
    dropout: Dropout = 0.0
    # How many neighbours are sampled for a node in each layer, in training.
    neighbours: Annotated[int, Bounds(1, 1000)] = 2
    layers: LayerCount = 1

    def search_grid(self) -> dict[str, Choice]:
        """Return the tag paper's grid for its graph models, which varies the dropout in place of the dimension."""
        dropouts = Choice([tenths / 10 for tenths in range(9)])
        return {"learning_rate": super().search_grid()["learning_rate"], "dropout": dropouts}


class TagGraphSettings(TagSettings, SampledGraphSettings):
    batch_size: int = 1024
    learning_rate: float = 6e-3
    shrinkage: float = 1.0
    dimension: int = 100
    dropout: float = 0.0


class SampledGraphModel(NeuralRecommender):
    """Nodes are the users, then the items. Edges are the training ratings, or the training positives.

    `inputs` maps ascending nodes to their features. `layer` makes a module that maps a node's own state, the mean
    of its neighbours', and whether it has any and is a user, to its next state.
    """

    def __init__(
        self,
        features: Features,
        settings: SampledGraphSettings,
        inputs: nn.Module,
        layer: Callable[[], nn.Module],
    ) -> None:
        super().__init__(features, settings)
        self.inputs, self.sample_size = inputs, settings.neighbours
        self.layers = nn.ModuleList(layer() for _ in range(DEPTH))
        self.dropout = nn.Dropout(settings.dropout)
        self.regressor = mlp(2 * settings.dimension, settings.dimension, settings.layers, 1)
        n_nodes = features.n_users + features.n_items
        self.degree = nn.Buffer(torch.zeros(n_nodes, dtype=torch.int64))
        self.scoring_neighbours = nn.Buffer(torch.zeros(n_nodes, SCORING_NEIGHBOURS, dtype=torch.int32))
        self.starts = nn.Buffer(torch.zeros_like(self.degree), persistent=False)
        self.adjacent: Tensor = nn.Buffer(torch.zeros(0, dtype=torch.int32), persistent=False)

    def precompute(self, rows: Interactions) -> None:
        is_edge = self.task.is_interaction(rows.target)
        user, item = rows.user[is_edge], rows.item[is_edge] + self.features.n_users
        node = torch.cat([user, item])
        self.degree.copy_(torch.bincount(node, minlength=len(self.degree)))
        self.starts.copy_(offsets_of(self.degree))
        self.adjacent = torch.cat([item, user])[node.argsort(stable=True)].int()
        self.scoring_neighbours.copy_(self._sample(torch.arange(len(self.degree)), SCORING_NEIGHBOURS))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        nodes, positions = unique_padded(torch.stack([user, item + self.features.n_users], dim=1))
        ends = gather(self._states(nodes, DEPTH), positions.flatten())
        return self.to_scores(self.regressor(ends.view(len(user), -1)))

    def _states(self, nodes: Tensor, depth: int) -> Tensor:
        if depth == 0:
            inputs: Tensor = self.inputs(nodes)
            return inputs
        neighbours = self._sample(nodes, self.sample_size) if self.training else self.scoring_neighbours[nodes]
        needed, positions = unique_padded(torch.cat([nodes[:, None], neighbours], dim=1))
        below = self.dropout(to_float32(self._states(needed, depth - 1)))
        has_neighbours = to_device(below, self.degree[nodes, None] > 0)
        mean = embedding_bag(to_device(below, positions[:, 1:].contiguous()), below, mode="mean") * has_neighbours
        is_user = to_device(below, nodes[:, None] < self.features.n_users)
        states: Tensor = self.layers[depth - 1](gather(below, positions[:, 0]), mean, has_neighbours, is_user)
        return states

    def _sample(self, nodes: Tensor, size: int) -> Tensor:
        """With replacement. A node without neighbours gets itself."""
        degree = self.degree[nodes, None]
        offsets = torch.randint(1 << 62, (len(nodes), size)) % degree.clamp(min=1)
        drawn = self.adjacent[(self.starts[nodes, None] + offsets).clamp(max=len(self.adjacent) - 1)]
        return drawn.long().where(degree > 0, nodes[:, None])
