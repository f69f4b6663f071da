"""The two ways in which GMCF models a pair of attributes, each summed over a node's partners."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

from recmodels.models.gmcf.neighbour_sum import neighbour_sum
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.nn.attribute_graphs import GraphBatch
from recmodels.nn.device import to_device
from recmodels.nn.layers import mlp
from recmodels.nn.ragged import gather, segment_sum, to_float32
from recmodels.nn.row_sums import RowSums

AUTHORS_DROPOUT = 0.5


class BiInteraction(nn.Module):
    """Equation 3. The product distributes over the sum, so no pair is ever formed."""

    def __init__(self, settings: GmcfSettings) -> None:
        super().__init__()
        self.with_loops = settings.variant == "authors-code"

    def within(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        nodes, sums = self._nodes_and_sums(to_float32(pairs), batch)
        partners = gather(sums, batch.graph_of_node)
        return nodes * (partners if self.with_loops else partners - nodes)

    def across(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        nodes, sums = self._nodes_and_sums(pairs, batch)
        return batch.nodes_to_uses(nodes) * RowSums.picking(batch.other_graph_of_use)(sums)

    def _nodes_and_sums(self, pairs: Tensor, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        nodes = batch.pairs_to_nodes(pairs)
        return nodes, RowSums.of_runs(batch.graph_sizes)(nodes)


class NeuralInteraction(nn.Module):
    """Equation 2. In the authors' code the MLP reads the two nodes' product, and a node is its own neighbour."""

    def __init__(self, settings: GmcfSettings) -> None:
        super().__init__()
        self.as_authors = settings.variant == "authors-code"
        self.has_shortcut = settings.layers == 1 and not self.as_authors
        inputs = settings.dimension * (1 if self.as_authors else 2)
        self.mlp = mlp(inputs, settings.hidden, settings.layers, settings.dimension)

    def within(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """For each node of the distinct graphs."""
        if self.has_shortcut:
            # The last layer is linear, and so can follow the sum.
            own, other = map(batch.pairs_to_nodes, self._first_layer(pairs))
            hidden = neighbour_sum(own, other, batch.graph_sizes)
            last = self.mlp[-1]
            assert isinstance(last, nn.Linear)
            partners = to_device(hidden, batch.graph_sizes[batch.graph_of_node, None] - 1)
            return linear(hidden, last.weight) + partners.to(hidden.dtype) * last.bias.to(hidden.dtype)
        partner, node = batch.nodes_of(batch.graph_of_node)
        if not self.as_authors:
            is_edge = partner != node
            partner, node = partner[is_edge], node[is_edge]
        return self._summed(pairs, batch, batch.pair_of_node, node, partner)

    def across(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """For each use of a node."""
        partner, use = batch.nodes_of(batch.other_graph_of_use)
        return self._summed(pairs, batch, batch.pair_of_node[batch.node_of_use], use, partner)

    def _summed(self, pairs: Tensor, batch: GraphBatch, pair_of: Tensor, receiver: Tensor, partner: Tensor) -> Tensor:
        edges = batch.distinct_edges(pair_of[receiver], batch.pair_of_node[partner])
        if self.as_authors:
            distinct = self.mlp(edges.products(pairs))
        else:
            own, other = self._first_layer(pairs)
            distinct = self.mlp[1:](gather(own, edges.one) + gather(other, edges.other))
        messages = dropout(gather(distinct, edges.distinct), AUTHORS_DROPOUT, self.training and self.as_authors)
        return segment_sum(messages, receiver, len(pair_of))

    def _first_layer(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """On (u_i, u_j) it is A u_i + B u_j, so each attribute is projected once."""
        first = self.mlp[0]
        assert isinstance(first, nn.Linear)
        own, other = torch.chunk(first.weight, 2, dim=1)
        return linear(pairs, own, first.bias), linear(pairs, other)
