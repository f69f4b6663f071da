"""GMCF's two models of an interaction between attributes, each summed over a node's neighbours.

Inner interactions are between the nodes of one graph (message passing). Cross interactions are between a user's nodes
and an item's (node matching). `pairs` is always the (pairs, dimension) embeddings of a batch's attribute-value pairs.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

from recmodels.models.gmcf.neighbour_sum import neighbour_sum
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.nn.attribute_graphs import GraphBatch
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, segment_sum, to_float32

AUTHORS_DROPOUT = 0.5


class BiInteraction(nn.Module):
    """The element-wise product of equation 3. It distributes over the sum, so no edge is ever formed."""

    def __init__(self, settings: GmcfSettings) -> None:
        super().__init__()
        self.with_loops = settings.variant == "authors-code"

    def inner_interactions(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """Sum each node's interactions within its graph, and return (nodes, dimension)."""
        nodes, sums = self._nodes_and_sums(to_float32(pairs), batch)
        neighbours = gather(sums, batch.graph_of_node)
        return nodes * (neighbours if self.with_loops else neighbours - nodes)

    def cross_interactions(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """Sum each occurrence's interactions with the row's other graph, and return (occurrences, dimension)."""
        nodes, sums = self._nodes_and_sums(pairs, batch)
        return batch.nodes_to_occurrences(nodes) * BagSum.from_index(batch.other_graph_of_occurrence)(sums)

    def _nodes_and_sums(self, pairs: Tensor, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        nodes = batch.pairs_to_nodes(pairs)
        return nodes, BagSum.from_segments(batch.graph_sizes)(nodes)


class NeuralInteraction(nn.Module):
    """The MLP of equation 2. In the authors' code it reads the nodes' product, and a node is its own neighbour."""

    def __init__(self, settings: GmcfSettings) -> None:
        super().__init__()
        self.follows_authors_code = settings.variant == "authors-code"
        self.uses_neighbour_sum = settings.layers == 1 and not self.follows_authors_code
        inputs = settings.dimension * (1 if self.follows_authors_code else 2)
        self.mlp = mlp(inputs, settings.hidden, settings.layers, settings.dimension)

    def inner_interactions(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """Sum each node's interactions within its graph, and return (nodes, dimension)."""
        if self.uses_neighbour_sum:
            # The last layer is linear, so it can be applied after the sum.
            as_receiver, as_sender = map(batch.pairs_to_nodes, self.first_layer(pairs))
            hidden = neighbour_sum(as_receiver, as_sender, batch.graph_sizes)
            last = self.mlp[-1]
            assert isinstance(last, nn.Linear)
            degree = to_device(hidden, batch.graph_sizes[batch.graph_of_node, None] - 1)
            return linear(hidden, last.weight) + degree.to(hidden.dtype) * last.bias.to(hidden.dtype)
        sender, node = batch.nodes_of(batch.graph_of_node)
        if not self.follows_authors_code:
            is_edge = sender != node
            sender, node = sender[is_edge], node[is_edge]
        return self._sum_messages(pairs, batch, batch.pair_of_node, node, sender)

    def cross_interactions(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """Sum each occurrence's interactions with the row's other graph, and return (occurrences, dimension)."""
        sender, occurrence = batch.nodes_of(batch.other_graph_of_occurrence)
        return self._sum_messages(pairs, batch, batch.pair_of_node[batch.node_of_occurrence], occurrence, sender)

    def _sum_messages(
        self, pairs: Tensor, batch: GraphBatch, pair_of_receiver: Tensor, receiver: Tensor, sender: Tensor
    ) -> Tensor:
        """Apply the MLP to each edge from `sender` to `receiver`, and return the (receivers, dimension) sums."""
        edges = batch.unique_edges(pair_of_receiver[receiver], batch.pair_of_node[sender])
        if self.follows_authors_code:
            unique_messages = self.mlp(edges.products(pairs))
        else:
            as_receiver, as_sender = self.first_layer(pairs)
            unique_messages = self.mlp[1:](gather(as_receiver, edges.source) + gather(as_sender, edges.target))
        messages = gather(unique_messages, edges.inverse)
        messages = dropout(messages, AUTHORS_DROPOUT, self.training and self.follows_authors_code)
        return segment_sum(messages, receiver, len(pair_of_receiver))

    def first_layer(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Return A u + b and B u for each pair. The first layer on [u_i, u_j] is their sum, A u_i + b + B u_j."""
        first = self.mlp[0]
        assert isinstance(first, nn.Linear)
        receiver_weight, sender_weight = torch.chunk(first.weight, 2, dim=1)
        return linear(pairs, receiver_weight, first.bias), linear(pairs, sender_weight)
