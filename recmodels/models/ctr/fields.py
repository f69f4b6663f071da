"""The embedding layer that factorization machines and the models derived from them share."""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.nn.attribute_nodes import AttributeNodes, AttributeSettings
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.layers import embedding
from recmodels.nn.ragged import concat_ranges, gather, offsets_of, segment_sum
from recmodels.settings import Dropout, HiddenSize, LayerCount


class DeepSettings(AttributeSettings):
    """The settings of the models that put an MLP on the fields."""

    hidden: HiddenSize = 256
    """Each hidden layer of the MLP has this many units."""
    layers: LayerCount = 1
    """The MLP has this many hidden layers."""
    dropout: Dropout = 0.0
    """Training drops this share of the hidden units."""


class FieldEmbeddings(nn.Module):
    """Holds an embedding and a first-order weight for each attribute.

    The fields of a row are its user's, followed by its item's. `user` and `item` are (rows,) indexes.
    """

    def __init__(self, features: Features, settings: AttributeSettings) -> None:
        super().__init__()
        nodes = AttributeNodes.from_features(features, settings.attributes)
        self.n_users = features.n_users
        by_owner = (nodes.owner * (nodes.field.max() + 1) + nodes.field).argsort(stable=True)
        owner = nodes.owner[by_owner]
        fields, field = (nodes.field[by_owner] + (owner >= self.n_users) * len(owner)).unique(return_inverse=True)
        self.count = len(fields)
        _, cell, cell_sizes = (owner * self.count + field).unique(return_inverse=True, return_counts=True)

        self.sizes = nn.Buffer(torch.bincount(owner, minlength=self.n_users + features.n_items), persistent=False)
        self.starts = nn.Buffer(offsets_of(self.sizes), persistent=False)
        self.attribute = nn.Buffer(nodes.attribute[by_owner], persistent=False)
        self.value = nn.Buffer(nodes.value[by_owner], persistent=False)
        self.field = nn.Buffer(field, persistent=False)
        self.weight_in_field = nn.Buffer(self.value / cell_sizes[cell], persistent=False)

        self.vectors = embedding(nodes.n_attributes, settings.dimension, scale=0.03)
        self.weights = nn.Parameter(torch.zeros(nodes.n_attributes))
        self.bias = nn.Parameter(torch.zeros(()))

    def linear(self, user: Tensor, item: Tensor) -> Tensor:
        """Return the (rows,) first-order term: the global bias plus each attribute's weight times its value."""
        return self.bias + self.linear_sums(*self._nodes(self.owners(user, item)), len(user))

    def linear_sums(self, node: Tensor, group: Tensor, n_groups: int) -> Tensor:
        """Sum the weight times the value of (nodes,) by their (nodes,) groups, and return (n_groups,)."""
        weights = gather(self.weights, self.attribute.index_select(0, node))
        return segment_sum(weights * gather(self.value, node), group, n_groups)

    def factorization_terms(self, owners: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Pool the attributes of each row of (rows, sides) owners, as a factorization machine does.

        Returns:
            The (rows,) first-order term without the global bias, the (rows, dimension) sum of the embeddings, and the
            (rows, dimension) bi-interaction, which is the sum of the element-wise products of all pairs of them.
        """
        node, row = self._nodes(owners)
        vectors = self.vectors(self.attribute.index_select(0, node)) * gather(self.value, node)[:, None]
        sums = segment_sum(vectors, row, len(owners))
        bi_interaction = (sums.square() - segment_sum(vectors.square(), row, len(owners))) / 2
        return self.linear_sums(node, row, len(owners)), sums, bi_interaction

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """Return the (rows, fields, dimension) mean embedding of each field, which is zero for an empty field."""
        node, row = self._nodes(self.owners(user, item))
        sizes = torch.bincount(row * self.count + self.field.index_select(0, node), minlength=len(user) * self.count)
        return self.means(node, sizes)(self.vectors.weight).view(len(user), self.count, -1)

    def means(self, node: Tensor, sizes: Tensor) -> BagSum:
        """Return the function that averages an (attributes, width) table over each segment of `node`.

        A segment holds all the nodes of one user or item in one field, and `sizes` gives the length of each.
        """
        return BagSum(self.attribute.index_select(0, node), sizes, gather(self.weight_in_field, node))

    def owners(self, user: Tensor, item: Tensor) -> Tensor:
        """Return the (rows, 2) user and item of each row, with the items numbered after the users."""
        return torch.stack([user, item + self.n_users], dim=1)

    def _nodes(self, owners: Tensor) -> tuple[Tensor, Tensor]:
        """Return the attribute nodes of (rows, sides) owners, sorted by row and field, and the row of each."""
        slots = owners.flatten()
        node, slot = concat_ranges(self.starts.index_select(0, slots), self.sizes.index_select(0, slots))
        return node, slot // owners.shape[1]
