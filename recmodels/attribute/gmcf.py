"""GMCF: Su, Zhang, Erfani and Gan, "Neural Graph Matching based Collaborative Filtering", SIGIR 2021.

Equations 2 to 5, rearranged so that nothing is computed twice. Each quantity is computed at the level that
it depends on: once for an attribute-value pair, once for a graph's node, or once for a row's use of a node.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from recmodels.attribute.graphs import AttributeGraphs, GraphBatch
from recmodels.attribute.neighbour_sum import neighbour_sum
from recmodels.data import Features
from recmodels.model import Model
from recmodels.settings import GmcfSettings

# At scale 1 the model learns far more slowly.
EMBEDDING_SCALE = 0.1


class Gmcf(Model):
    def __init__(self, features: Features, settings: GmcfSettings) -> None:
        super().__init__(features)
        self.graphs = AttributeGraphs(features)
        self.embedding = nn.Embedding(self.graphs.n_attributes, settings.dimension)
        nn.init.normal_(self.embedding.weight, std=EMBEDDING_SCALE)
        # The MLP of equation 2 and the GRU are shared by the two graphs.
        self.pair_in = nn.Linear(2 * settings.dimension, settings.hidden)
        self.pair_out = nn.Linear(settings.hidden, settings.dimension)
        self.fuse = nn.GRUCell(settings.dimension, settings.dimension)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        batch: GraphBatch = self.graphs(user, item)
        n_rows, n_graphs = len(user), len(batch.graph_sizes)

        def at_nodes(of_pairs: Tensor) -> Tensor:
            # A common attribute's gradient is a sum of thousands of terms, too many for bfloat16.
            return of_pairs.to(self.embedding.weight.dtype).index_select(0, batch.pair_of_node)

        def at_uses(of_nodes: Tensor) -> Tensor:
            return of_nodes.index_select(0, batch.node_of_use)

        # The GRU reads u, z and s in turn, from a state of zeros.
        pairs = self.embedding(batch.attribute) * batch.value[:, None]
        after_u = gru_step(self._from_input(pairs), self.fuse.bias_hh, pairs.new_zeros(()))

        messages = self._pass_messages(pairs, batch)
        after_z = gru_step(self._from_input(messages), at_nodes(self._from_state(after_u)), at_nodes(after_u))

        # Equation 3. The product distributes over the sum, so no pair is ever formed.
        nodes = at_nodes(pairs)
        other_graph = batch.graph_of_slot.roll(n_rows)[batch.slot_of_use]
        matches = at_uses(nodes) * sum_by(nodes, batch.graph_of_node, n_graphs).index_select(0, other_graph)
        fused = gru_step(self._from_input(matches), at_uses(self._from_state(after_z)), at_uses(after_z))

        # Equations 4 and 5.
        graphs = sum_by(fused.to(nodes.dtype), batch.slot_of_use, 2 * n_rows)
        return (graphs[:n_rows] * graphs[n_rows:]).sum(dim=1) + self.offset

    def _pass_messages(self, pairs: Tensor, batch: GraphBatch) -> Tensor:
        """Equation 2, summed over each node's neighbours."""
        # The first layer on (u_i, u_j) is A u_i + B u_j, and the second is linear and so can follow the sum.
        own_weight, neighbour_weight = self.pair_in.weight.chunk(2, dim=1)
        own, as_neighbour = linear(pairs, own_weight, self.pair_in.bias), linear(pairs, neighbour_weight)
        hidden = neighbour_sum(own, as_neighbour, batch.pair_of_node, batch.graph_sizes)
        neighbours = batch.graph_sizes[batch.graph_of_node, None] - 1
        return linear(hidden, self.pair_out.weight) + neighbours * self.pair_out.bias

    def _from_input(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.fuse.weight_ih, self.fuse.bias_ih)

    def _from_state(self, state: Tensor) -> Tensor:
        return linear(state, self.fuse.weight_hh, self.fuse.bias_hh)


def gru_step(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    """torch's GRUCell after its two matrix products."""
    reset_x, update_x, new_x = from_input.chunk(3, dim=-1)
    reset_h, update_h, new_h = from_state.chunk(3, dim=-1)
    new = torch.addcmul(new_x, (reset_x + reset_h).sigmoid_(), new_h).tanh_()
    return torch.addcmul(new, (update_x + update_h).sigmoid_(), state - new)


def sum_by(values: Tensor, groups: Tensor, n_groups: int) -> Tensor:
    return values.new_zeros(n_groups, values.shape[1]).index_add_(0, groups, values)
