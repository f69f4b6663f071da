"""AFM: Xiao and others, "Attentional Factorization Machines", IJCAI 2017."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.pairs import PairRecommender
from recmodels.nn.attribute_graphs import AttributeGraphs
from recmodels.nn.attribute_nodes import AttributeNodes, AttributeSettings
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, segment_sum
from recmodels.settings import Dropout, HiddenSize

# Attention averages about fifty products that an FM would sum. Without this gain, the embeddings would need such
# large norms that the L2 penalty would leave only the linear term.
PROJECTION_GAIN = 30.0


class AfmSettings(AttributeSettings):
    """The settings of `afm`."""

    hidden: HiddenSize = 64
    """The attention network's hidden layer has this width."""
    dropout: Dropout = 0.0
    """Training drops this share of the elements of the attributes' pairwise products."""


class Afm(PairRecommender):
    """A factorization machine that weights each pairwise interaction with an attention network."""

    settings_class = AfmSettings

    def __init__(self, features: Features, settings: AfmSettings) -> None:
        super().__init__(features, settings)
        self.fields = FieldEmbeddings(features, settings)
        self.graphs = AttributeGraphs(features, AttributeNodes.from_features(features, settings.attributes))
        self.dropout = nn.Dropout(settings.dropout)
        self.attention = mlp(settings.dimension, settings.hidden, 1, 1)
        self.projection = nn.Parameter(torch.ones(settings.dimension))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        batch = self.graphs(user, item)
        edges, row = batch.row_edges(with_loops=False)
        products = edges.products(self.fields.vectors(batch.attribute) * batch.value[:, None])
        # The projection is linear, so it can come before the weighted sum.
        values = gather(self.dropout(products) @ self.projection, edges.inverse)
        attention = segment_softmax(gather(self.attention(products).flatten(), edges.inverse), row, len(user))
        pairs = segment_sum(attention * values, row, len(user))
        return self.to_scores(self.fields.linear(user, item) + PROJECTION_GAIN * pairs)


def segment_softmax(logits: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    """Compute the softmax of (n,) logits within each of their (n,) groups."""
    groups = to_device(logits, groups)
    largest = logits.new_zeros(n_groups).scatter_reduce(0, groups, logits.detach(), "amax", include_self=False)
    weights = (logits - largest[groups]).exp()
    return weights / segment_sum(weights, groups, n_groups).index_select(0, groups)
