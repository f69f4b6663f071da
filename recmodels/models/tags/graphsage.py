"""The base class of the GraphSAGE models: two layers of neighbour sampling, and an MLP on the two ends of an edge."""

from collections.abc import Callable
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from recmodels.data.dataset import Features, Interactions
from recmodels.models.pairs import PairRecommender
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.pair_index import PairIndex
from recmodels.nn.ragged import gather, offsets_of, to_float32, unique_padded
from recmodels.settings import Bounds, Choice, Dimension, Dropout, LayerCount
from recmodels.training.pair_settings import PairSettings

DEPTH = 2
# Scoring uses one fixed, larger sample, so that a row's score is the same every time.
SCORING_NEIGHBOURS = 32


class GraphSageSettings(PairSettings):
    """The settings that every GraphSAGE model has."""

    dimension: Dimension = 64
    """Each node's state has this length."""
    dropout: Dropout = 0.0
    """Training drops this share of the elements of the nodes' states."""
    neighbours: Annotated[int, Bounds(1, 1000)] = 2
    """In training, each graph layer samples this many neighbours of a node."""
    layers: LayerCount = 1
    """The MLP that scores an edge from its two ends has this many hidden layers."""

    def search_grid(self) -> dict[str, Choice]:
        """Return the tag paper's grid for its graph models, which varies the dropout in place of the dimension."""
        dropouts = Choice([tenths / 10 for tenths in range(9)])
        return {"learning_rate": super().search_grid()["learning_rate"], "dropout": dropouts}


class GraphSage(PairRecommender):
    """GraphSAGE on the bipartite graph whose edges are the training ratings or the training positives.

    Args:
        features: The dataset's features. Nodes are numbered with the users first, and then the items.
        settings: The model's settings.
        inputs: A module that maps sorted (nodes,) to their (nodes, dimension) features.
        layer: A function that builds one layer. A layer takes the (nodes, dimension) states, the mean states of the
            neighbours, and the (nodes, 1) masks `has_neighbours` and `is_user`. It returns the next states.
    """

    def __init__(
        self,
        features: Features,
        settings: GraphSageSettings,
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
        # The sorted positions in `adjacent` of the edges that the current step leaves out.
        self._hidden = torch.zeros(0, dtype=torch.int64)

    def precompute(self, rows: Interactions) -> None:
        super().precompute(rows)
        is_edge = self.task.is_interaction(rows.target)
        user, item = rows.user[is_edge], rows.item[is_edge] + self.features.n_users
        node = torch.cat([user, item])
        self.degree.copy_(torch.bincount(node, minlength=len(self.degree)))
        self.starts.copy_(offsets_of(self.degree))
        self.adjacent = torch.cat([item, user])[node.argsort(stable=True)].int()
        self.scoring_neighbours.copy_(self._sample(torch.arange(len(self.degree)), SCORING_NEIGHBOURS))
        if self.task.has_only_positives:
            self._edges = PairIndex(torch.repeat_interleave(self.degree), self.adjacent)

    def list_loss(self, user: Tensor, item: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor | float]:
        # Left in the graph, a positive would be recognised by its own edge, which no held-out item has.
        item_node = item + self.features.n_users
        self._hidden = self._edges.positions(torch.cat([user, item_node]), torch.cat([item_node, user]))
        try:
            return super().list_loss(user, item, weights)
        finally:
            self._hidden = self._hidden[:0]

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        nodes, inverse = unique_padded(torch.stack([user, item + self.features.n_users], dim=1))
        ends = gather(self._states(nodes, DEPTH), inverse.flatten())
        return self.to_scores(self.regress(ends.view(len(user), -1)))

    def regress(self, ends: Tensor) -> Tensor:
        """Map the (pairs, 2 * dimension) states of each edge's user and item to a (pairs, 1) output."""
        output: Tensor = self.regressor(ends)
        return output

    def _states(self, nodes: Tensor, depth: int) -> Tensor:
        """Return the (nodes, dimension) states of sorted nodes after `depth` layers."""
        if depth == 0:
            inputs: Tensor = self.inputs(nodes)
            return inputs
        neighbours = self._sample(nodes, self.sample_size) if self.training else self.scoring_neighbours[nodes]
        needed, inverse = unique_padded(torch.cat([nodes[:, None], neighbours], dim=1))
        previous = self.dropout(to_float32(self._states(needed, depth - 1)))
        has_neighbours = to_device(previous, self._visible_edges(nodes)[1] > 0)
        mean = embedding_bag(to_device(previous, inverse[:, 1:].contiguous()), previous, mode="mean") * has_neighbours
        is_user = to_device(previous, nodes[:, None] < self.features.n_users)
        states: Tensor = self.layers[depth - 1](gather(previous, inverse[:, 0]), mean, has_neighbours, is_user)
        return states

    def _sample(self, nodes: Tensor, size: int) -> Tensor:
        """Sample (nodes, size) neighbours with replacement. A node without neighbours gets itself."""
        starts, degree = self._visible_edges(nodes)
        visible = starts + torch.randint(1 << 62, (len(nodes), size)) % degree.clamp(min=1)
        # An edge's position is its number among the visible edges, plus the hidden ones that come before it.
        position = visible + torch.searchsorted(self._hidden - torch.arange(len(self._hidden)), visible, right=True)
        return self.adjacent[position.clamp(max=len(self.adjacent) - 1)].long().where(degree > 0, nodes[:, None])

    def _visible_edges(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (nodes, 1) starts and degrees that the nodes would have in a graph without the hidden edges."""
        starts, degree = self.starts[nodes, None], self.degree[nodes, None]
        hidden_before, hidden_until_end = (torch.searchsorted(self._hidden, end) for end in (starts, starts + degree))
        return starts - hidden_before, degree - (hidden_until_end - hidden_before)
