"""L0-SIGN: Su, Zhang, Erfani and Xu, "Detecting Beneficial Feature Interactions for Recommender Systems", AAAI 2021."""

import math
from typing import Annotated

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.pairs import PairRecommender
from recmodels.nn.attribute_graphs import AttributeGraphs
from recmodels.nn.attribute_nodes import AttributeNodes, AttributeSettings
from recmodels.nn.device import to_device
from recmodels.nn.layers import embedding, mlp
from recmodels.nn.ragged import gather, segment_sum
from recmodels.settings import Bounds, HiddenSize

# Gates follow a hard concrete distribution, which is stretched to (LOW, HIGH) and then clamped to [0, 1].
TEMPERATURE, LOW, HIGH = 0.66, -0.1, 1.1
EDGE_DIMENSION, EDGE_HIDDEN = 8, 32
# Gates start open, because an interaction behind a closed gate gets no gradient.
INITIAL_LOGIT = 2.0
# The MLP reads products of embeddings, which would otherwise be too small to train it.
PRODUCT_GAIN = 8.0


class L0SignSettings(AttributeSettings):
    """The settings of `l0-sign`."""

    hidden: HiddenSize = 256
    """The network that models an interaction has one hidden layer of this width."""
    edge_penalty: Annotated[float, Bounds(0, 100)] = 1e-3
    """The L0 norm of the edges' gates enters the loss with this weight."""
    interaction_penalty: Annotated[float, Bounds(0, 100)] = 1e-3
    """The L2 norm of the interactions enters the loss with this weight."""


class L0Sign(PairRecommender):
    """Treats a row as one graph of attributes, and learns a gate for each edge under an L0 penalty."""

    settings_class = L0SignSettings
    scoring_cost = 1 / 10

    def __init__(self, features: Features, settings: L0SignSettings) -> None:
        super().__init__(features, settings)
        self.graphs = AttributeGraphs(features, AttributeNodes.from_features(features, settings.attributes))
        self.edge_vectors = embedding(self.graphs.n_attributes, EDGE_DIMENSION, scale=0.5)
        self.edge_logit = mlp(EDGE_DIMENSION, EDGE_HIDDEN, 1, 1)
        self.vectors = embedding(self.graphs.n_attributes, settings.dimension)
        self.interaction = mlp(settings.dimension, settings.hidden, 1, settings.dimension)
        self.readout = nn.Linear(settings.dimension, 1, bias=False)
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self.scores_and_penalty(user, item)[0]

    def scores_and_penalty(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        batch = self.graphs(user, item)
        edges, row = batch.row_edges(with_loops=True)
        logits = self.edge_logit(edges.products(self.edge_vectors(batch.attribute))).flatten()
        logits = gather(logits, edges.inverse) + INITIAL_LOGIT
        noisy = (logits + torch.rand_like(logits).logit(1e-6)) / TEMPERATURE if self.training else logits
        gates = (noisy.sigmoid() * (HIGH - LOW) + LOW).clamp(0, 1)

        nodes = self.vectors(batch.attribute) * batch.value[:, None]
        interactions = self.interaction(edges.products(nodes * PRODUCT_GAIN**0.5))
        # A node sums its edges, and the graph takes the mean of its nodes' readouts, each times its value. All of
        # that is linear, so an edge is read out once and counts for both of its ends.
        is_not_loop = to_device(nodes, edges.source != edges.target)
        ends = gather(batch.value, edges.source) + gather(batch.value, edges.target) * is_not_loop
        sums = segment_sum(gates * gather(self.readout(interactions).flatten() * ends, edges.inverse), row, len(user))
        sizes = to_device(sums, batch.graph_sizes[batch.graph_of_slot].view(2, -1).sum(dim=0))

        expected_l0 = (logits - TEMPERATURE * math.log(-LOW / HIGH)).sigmoid().sum() / max(1, len(row))
        mean_square = gather(interactions.square().mean(dim=1), edges.inverse).sum() / max(1, len(row))
        penalty = self.settings.edge_penalty * expected_l0 + self.settings.interaction_penalty * mean_square
        return self.to_scores(sums / sizes.clamp(min=1) + self.bias), penalty
