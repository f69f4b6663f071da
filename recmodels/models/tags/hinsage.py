"""HinSAGE: the GraphSAGE of Hamilton, Ying and Leskovec (NIPS 2017), with weights for each type of node."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from recmodels.data.dataset import Features
from recmodels.models.tags.graphsage import GraphSage, GraphSageSettings
from recmodels.nn.attribute_nodes import AttributeNodes, AttributeSettings
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import concat_ranges, gather, offsets_of


class HinSageSettings(AttributeSettings, GraphSageSettings):
    """The settings of `hinsage`."""

    batch_size: int = 1024
    shrinkage: float = 5.0
    dropout: float = 0.1
    neighbours: int = 8


class HinSage(GraphSage):
    """GraphSAGE on the bipartite graph of users and items, with their attributes as node features."""

    settings_class = HinSageSettings

    def __init__(self, features: Features, settings: HinSageSettings) -> None:
        super().__init__(features, settings, AttributeSums(features, settings), lambda: TypedLayer(settings.dimension))


class AttributeSums(nn.Module):
    """Embeds a node as the weighted sum of its attributes' embeddings, including that of its id."""

    def __init__(self, features: Features, settings: HinSageSettings) -> None:
        super().__init__()
        nodes = AttributeNodes.from_features(features, settings.attributes)
        by_owner = nodes.owner.argsort(stable=True)
        sizes = torch.bincount(nodes.owner, minlength=features.n_users + features.n_items)
        self.sizes, self.starts = nn.Buffer(sizes, persistent=False), nn.Buffer(offsets_of(sizes), persistent=False)
        self.attribute = nn.Buffer(nodes.attribute[by_owner], persistent=False)
        self.value = nn.Buffer(nodes.value[by_owner], persistent=False)
        self.vectors = embedding(nodes.n_attributes, settings.dimension)

    def forward(self, nodes: Tensor) -> Tensor:
        """Embed (nodes,), in which items are numbered after users, and return (nodes, dimension)."""
        sizes = self.sizes[nodes]
        pair, _ = concat_ranges(self.starts[nodes], sizes)
        return BagSum(self.attribute[pair], sizes, gather(self.value, pair))(self.vectors.weight)


class TypedLayer(nn.Module):
    """A GraphSAGE layer with one weight matrix for users and another for items."""

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.of_user, self.of_item = nn.Linear(2 * dimension, dimension), nn.Linear(2 * dimension, dimension)

    def forward(self, own: Tensor, neighbours: Tensor, has_neighbours: Tensor, is_user: Tensor) -> Tensor:
        both = torch.cat([own, neighbours], dim=1)
        return normalize(torch.where(is_user, self.of_user(both), self.of_item(both)).relu(), eps=1e-3)
