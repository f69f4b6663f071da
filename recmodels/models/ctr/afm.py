"""AFM: Xiao and others, "Attentional Factorization Machines", IJCAI 2017."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import Fields
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.attribute_graphs import AttributeGraphs
from recmodels.nn.attribute_nodes import AttributeSettings, Nodes
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, segment_sum
from recmodels.settings import Dropout, HiddenSize

# Attention takes a mean of some fifty products where an FM takes their sum. Without this gain, the vectors would
# have to be so long that the L2 penalty leaves only the linear part.
PROJECTION_GAIN = 30.0


class AfmSettings(AttributeSettings):
    hidden: HiddenSize = 64
    dropout: Dropout = 0.0


class Afm(NeuralRecommender):
    settings_class = AfmSettings

    def __init__(self, features: Features, settings: AfmSettings) -> None:
        super().__init__(features, settings)
        self.fields = Fields(features, settings)
        self.graphs = AttributeGraphs(features, Nodes.of(features, settings.attributes))
        self.dropout = nn.Dropout(settings.dropout)
        self.attention = mlp(settings.dimension, settings.hidden, 1, 1)
        self.projection = nn.Parameter(torch.ones(settings.dimension))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        batch = self.graphs(user, item)
        edges, row = batch.row_edges(with_loops=False)
        products = edges.products(self.fields.vectors(batch.attribute) * batch.value[:, None])
        # The projection is linear, so it can come before the weighted sum.
        values = gather(self.dropout(products) @ self.projection, edges.distinct)
        attention = segment_softmax(gather(self.attention(products).flatten(), edges.distinct), row, len(user))
        pairs = segment_sum(attention * values, row, len(user))
        return self.to_scores(self.fields.linear(user, item) + PROJECTION_GAIN * pairs)


def segment_softmax(logits: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    groups = to_device(logits, groups)
    largest = logits.new_zeros(n_groups).scatter_reduce(0, groups, logits.detach(), "amax", include_self=False)
    weights = (logits - largest[groups]).exp()
    return weights / segment_sum(weights, groups, n_groups).index_select(0, groups)
