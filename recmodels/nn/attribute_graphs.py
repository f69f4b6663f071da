"""The attribute graphs of users and items, packed without padding."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn

from recmodels.data.dataset import Features
from recmodels.nn.attribute_nodes import AttributeNodes
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_device
from recmodels.nn.ragged import concat_ranges, gather, offsets_of, pad_to_bucket, unique_indexes, unique_padded


@dataclass(frozen=True)
class GraphBatch:
    """The attribute graphs of a batch of rows, with each attribute-value pair and each graph stored once.

    A batch of n rows has 2n slots: its users, then its items. Each slot holds a graph, and one graph may fill many
    slots. An occurrence is one node in one slot. A tensor named `a_of_b` gives the index of an a for each b.
    """

    # The unique attribute-value pairs, sorted by attribute. Both are (pairs,).
    attribute: Tensor
    value: Tensor
    # The unique graphs are sorted by size. These are (nodes,), (nodes,) and (graphs,).
    pair_of_node: Tensor
    graph_of_node: Tensor
    graph_sizes: Tensor
    # These are (slots,), (occurrences,) and (occurrences,).
    graph_of_slot: Tensor
    node_of_occurrence: Tensor
    slot_of_occurrence: Tensor

    @property
    def n_rows(self) -> int:
        """The number of user-item rows in the batch."""
        return len(self.graph_of_slot) // 2

    @property
    def other_graph_of_occurrence(self) -> Tensor:
        """The (occurrences,) graphs on the other side of the row: the item's for a user's node, and the reverse."""
        return self.graph_of_slot.roll(self.n_rows)[self.slot_of_occurrence]

    def padded_to_rounded_size(self) -> Self:
        """Pad the nodes and occurrences with `pad_to_bucket`. The padding is left out of every sum."""
        names = ("pair_of_node", "graph_of_node", "node_of_occurrence", "slot_of_occurrence")
        return replace(self, **{name: pad_to_bucket(getattr(self, name)) for name in names})

    def sum_by_slot(self, occurrences: Tensor) -> Tensor:
        """Sum an (occurrences, width) tensor into a (slots, width) tensor."""
        return BagSum.from_segments(self.graph_sizes[self.graph_of_slot])(occurrences)

    @cached_property
    def pairs_to_nodes(self) -> BagSum:
        """The function that expands a (pairs, width) tensor to (nodes, width)."""
        return BagSum.from_index(self.pair_of_node)

    @cached_property
    def nodes_to_occurrences(self) -> BagSum:
        """The function that expands a (nodes, width) tensor to (occurrences, width)."""
        return BagSum.from_index(self.node_of_occurrence)

    def nodes_of(self, graphs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the nodes of all these graphs, and for each node the position of its graph in `graphs`."""
        return concat_ranges(offsets_of(self.graph_sizes)[graphs], self.graph_sizes[graphs])

    def unique_edges(self, source: Tensor, target: Tensor) -> "Edges":
        """Deduplicate (edges,) between attribute-value pairs. A batch repeats many, such as from a genre to an age."""
        unique, inverse = unique_padded(source * len(self.attribute) + target)
        return Edges(unique // len(self.attribute), unique % len(self.attribute), inverse)

    def row_edges(self, with_loops: bool) -> tuple["Edges", Tensor]:
        """Join each row's nodes into a complete undirected graph, and return the edges and the row of each."""
        row, by_row = (self.slot_of_occurrence % self.n_rows).sort(stable=True)
        pair = self.pair_of_node[self.node_of_occurrence[by_row]]
        first_target = torch.arange(len(row)) + (not with_loops)
        target, source = concat_ranges(first_target, torch.bincount(row).cumsum(0)[row] - first_target)
        return self.unique_edges(pair[source], pair[target]), row[source]


@dataclass(frozen=True)
class Edges:
    """A list of edges, deduplicated so that a function of an edge is computed once."""

    # The attribute-value pairs at the two ends of each unique edge. Both are (unique edges,).
    source: Tensor
    target: Tensor
    # The (edges,) position of each edge among the unique ones, as `torch.unique` returns it.
    inverse: Tensor

    def products(self, pairs: Tensor) -> Tensor:
        """Multiply the (pairs, width) vectors at the two ends of each edge, and return (unique edges, width)."""
        source, target = (pairs.index_select(0, to_device(pairs, end)) for end in (self.source, self.target))
        return source * target


class AttributeGraphs(nn.Module):
    """Holds every user's and item's attribute graph, and collates those of a batch. It has no parameters."""

    def __init__(self, features: Features, nodes: AttributeNodes) -> None:
        super().__init__()
        self.n_users, self.n_attributes = features.n_users, nodes.n_attributes
        owner, attribute, value = nodes.owner, nodes.attribute, nodes.value

        values, value_of_node = value.unique(return_inverse=True)
        pairs, pair_of_node = (attribute * len(values) + value_of_node).unique(return_inverse=True)
        # Graphs are numbered by size, so that those of equal size are contiguous in a sorted batch.
        sizes, by_size = torch.bincount(owner, minlength=self.n_users + features.n_items).sort(stable=True)
        graph_of_owner = by_size.argsort()

        self.attribute = nn.Buffer(pairs // len(values), persistent=False)
        self.value = nn.Buffer(values[pairs % len(values)], persistent=False)
        self.pair_of_node = nn.Buffer(pair_of_node[graph_of_owner[owner].argsort(stable=True)], persistent=False)
        self.graph_of_owner = nn.Buffer(graph_of_owner, persistent=False)
        self.sizes = nn.Buffer(sizes, persistent=False)
        self.starts = nn.Buffer(offsets_of(sizes), persistent=False)

    def forward(self, user: Tensor, item: Tensor) -> GraphBatch:
        """Collate the graphs of (rows,) users and (rows,) items."""
        owners = torch.cat([user, item + self.n_users])
        graphs, graph_of_slot = unique_indexes(self.graph_of_owner[owners])
        sizes = self.sizes[graphs]
        nodes, graph_of_node = concat_ranges(self.starts[graphs], sizes)
        pairs, pair_of_node = unique_padded(self.pair_of_node[nodes])
        node_of_occurrence, slot_of_occurrence = concat_ranges(offsets_of(sizes)[graph_of_slot], sizes[graph_of_slot])
        return GraphBatch(
            self.attribute[pairs],
            gather(self.value, pairs),
            pair_of_node,
            graph_of_node,
            sizes,
            graph_of_slot,
            node_of_occurrence,
            slot_of_occurrence,
        )
