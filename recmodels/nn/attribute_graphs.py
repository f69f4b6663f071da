"""Every user's and item's attribute graph, packed without padding."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.nn.attribute_nodes import Nodes
from recmodels.nn.device import to_device
from recmodels.nn.ragged import concat_ranges, gather, offsets_of, pad_to_bucket, unique_padded
from recmodels.nn.row_sums import RowSums


@dataclass(frozen=True)
class GraphBatch:
    """The graphs of some rows, each distinct thing once. A batch of n pairs has 2n slots: users, then items."""

    # The distinct (attribute, value) pairs, in the order of their attributes.
    attribute: Tensor
    value: Tensor
    # The nodes of the distinct graphs, which stand from the smallest to the largest.
    pair_of_node: Tensor
    graph_of_node: Tensor
    graph_sizes: Tensor
    # The graph in each slot, and its nodes: a graph that fills two slots has its nodes used twice.
    graph_of_slot: Tensor
    node_of_use: Tensor
    slot_of_use: Tensor

    @property
    def n_rows(self) -> int:
        return len(self.graph_of_slot) // 2

    @property
    def other_graph_of_use(self) -> Tensor:
        """For a user's node the row's item, and for an item's the row's user."""
        return self.graph_of_slot.roll(self.n_rows)[self.slot_of_use]

    def padded_to_bucket(self) -> Self:
        """With spare nodes and uses at the end, which belong to no graph's or slot's run."""
        names = ("pair_of_node", "graph_of_node", "node_of_use", "slot_of_use")
        return replace(self, **{name: pad_to_bucket(getattr(self, name)) for name in names})

    def sum_by_slot(self, of_uses: Tensor) -> Tensor:
        return RowSums.of_runs(self.graph_sizes[self.graph_of_slot])(of_uses)

    @cached_property
    def pairs_to_nodes(self) -> RowSums:
        return RowSums.picking(self.pair_of_node)

    @cached_property
    def nodes_to_uses(self) -> RowSums:
        return RowSums.picking(self.node_of_use)

    def nodes_of(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """All nodes of each of these graphs, and for which of them each is listed."""
        return concat_ranges(offsets_of(self.graph_sizes)[graphs], self.graph_sizes[graphs])

    def distinct_edges(self, one: Tensor, other: Tensor) -> "Edges":
        """Of the edges between these attribute-value pairs. A batch repeats many, as from a genre to an age."""
        distinct, of_edge = unique_padded(one * len(self.attribute) + other)
        return Edges(distinct // len(self.attribute), distinct % len(self.attribute), of_edge)

    def row_edges(self, with_loops: bool) -> tuple["Edges", Tensor]:
        """Each row as one complete, undirected graph of its user's and its item's nodes; and each edge's row."""
        row, by_row = (self.slot_of_use % self.n_rows).sort(stable=True)
        pair = self.pair_of_node[self.node_of_use[by_row]]
        first_partner = torch.arange(len(row)) + (not with_loops)
        other, one = concat_ranges(first_partner, torch.bincount(row).cumsum(0)[row] - first_partner)
        return self.distinct_edges(pair[one], pair[other]), row[one]


@dataclass(frozen=True)
class Edges:
    # The attribute-value pairs at the two ends of each distinct edge, and which distinct edge each edge is.
    one: Tensor
    other: Tensor
    distinct: Tensor

    def products(self, of_pairs: Tensor) -> Tensor:
        return of_pairs.index_select(0, to_device(of_pairs, self.one)) * of_pairs.index_select(
            0, to_device(of_pairs, self.other)
        )


class AttributeGraphs(nn.Module):
    def __init__(self, features: Features, nodes: Nodes) -> None:
        super().__init__()
        self.n_users, self.n_attributes = features.n_users, nodes.n_attributes
        owner, attribute, value = nodes.owner, nodes.attribute, nodes.value

        values, value_of_node = value.unique(return_inverse=True)
        pairs, pair_of_node = (attribute * len(values) + value_of_node).unique(return_inverse=True)
        # Numbered by size, so that a sorted batch has its graphs of one size side by side.
        sizes, by_size = torch.bincount(owner, minlength=self.n_users + features.n_items).sort(stable=True)
        graph_of_owner = by_size.argsort()

        self.attribute = nn.Buffer(pairs // len(values), persistent=False)
        self.value = nn.Buffer(values[pairs % len(values)], persistent=False)
        self.pair_of_node = nn.Buffer(pair_of_node[graph_of_owner[owner].argsort(stable=True)], persistent=False)
        self.graph_of_owner = nn.Buffer(graph_of_owner, persistent=False)
        self.sizes = nn.Buffer(sizes, persistent=False)
        self.starts = nn.Buffer(offsets_of(sizes), persistent=False)

    def forward(self, user: Tensor, item: Tensor) -> GraphBatch:
        owners = torch.cat([user, item + self.n_users])
        graphs, graph_of_slot = self.graph_of_owner[owners].unique(return_inverse=True)
        sizes = self.sizes[graphs]
        nodes, graph_of_node = concat_ranges(self.starts[graphs], sizes)
        pairs, pair_of_node = unique_padded(self.pair_of_node[nodes])
        node_of_use, slot_of_use = concat_ranges(offsets_of(sizes)[graph_of_slot], sizes[graph_of_slot])
        return GraphBatch(
            self.attribute[pairs],
            gather(self.value, pairs),
            pair_of_node,
            graph_of_node,
            sizes,
            graph_of_slot,
            node_of_use,
            slot_of_use,
        )
