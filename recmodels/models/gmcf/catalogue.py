"""GMCF's node matching and fusing for every pair of some users and some items, with its default layers."""

from typing import NamedTuple

import torch
from torch import Tensor

from recmodels.nn.attribute_graphs import GraphBatch
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.gru import SplitGruCell, tanh_
from recmodels.nn.ragged import gather

# Users and items are matched in parts of this many. The more a part has, the more attributes they share.
GRAPHS_PER_PART = 160
# A gate has about this many elements at a time. On a CPU that is for each thread, whose cache must hold a few gates.
CPU_GATE_ELEMENTS, GPU_GATE_ELEMENTS = 1 << 17, 1 << 24


class Graphs(NamedTuple):
    """The graphs of some users, or of some items, with all that does not depend on the other side."""

    batch: GraphBatch
    # The (pairs, dimension) embeddings of the attribute-value pairs.
    vectors: Tensor
    # The GRU's (nodes, dimension) state before it reads the matches.
    state: Tensor


def match_all(gru: SplitGruCell, users: Graphs, items: Graphs) -> Tensor:
    """Return the (users, items) dot products of equation 5."""
    products = (_fused_sums(gru, users, items) * _fused_sums(gru, items, users).transpose(0, 1)).sum(dim=2)
    return gather(gather(products, users.batch.graph_of_slot).T, items.batch.graph_of_slot).T


def _fused_sums(gru: SplitGruCell, own: Graphs, other: Graphs) -> Tensor:
    """Match each own graph with each other graph, and return the (own, other, dimension) sums of its fused nodes."""
    other_nodes = other.batch.pairs_to_nodes(other.vectors)
    other_sums = BagSum.from_segments(other.batch.graph_sizes)(other_nodes)
    state, sum_by_graph = own.state[:, None], BagSum.from_segments(own.batch.graph_sizes)
    reset_h, update_h, new_h = gru.hidden_gates(state)
    elements = CPU_GATE_ELEMENTS * torch.get_num_threads() if state.is_cpu else GPU_GATE_ELEMENTS
    sums = []
    for part in other_sums.split(max(1, elements // max(1, state.numel()))):
        # A node's match is its embedding times the other graph's sum, so all nodes of one attribute share its gates.
        reset, update, new = (
            gather(gate.flatten(1), own.batch.pair_of_node).unflatten(1, part.shape)
            for gate in gru.input_gates(own.vectors[:, None] * part)
        )
        # This is `gru.step` in place.
        tanh_(new.addcmul_(reset.add_(reset_h).sigmoid_(), new_h))
        fused = new.lerp_(state, update.add_(update_h).sigmoid_())
        sums.append(sum_by_graph.forward(fused.flatten(1)).unflatten(1, part.shape))
    return torch.cat(sums, dim=1)
