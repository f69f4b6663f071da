"""Every user's and item's attribute graph, packed without padding."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from recmodels.data import Features


@dataclass(frozen=True)
class GraphBatch:
    """The graphs of some rows, each distinct thing once. A batch of n pairs has 2n slots: users, then items."""

    # The distinct (attribute, value) pairs.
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


class AttributeGraphs(nn.Module):
    def __init__(self, features: Features) -> None:
        super().__init__()
        self.n_users = features.n_users
        tensors = features.tensors
        owner = torch.cat([tensors["user_attribute_owner"], tensors["item_attribute_owner"] + self.n_users])
        attribute = torch.cat([tensors["user_attribute"], tensors["item_attribute"]])
        value = torch.cat([tensors["user_attribute_weight"], tensors["item_attribute_weight"]])
        self.n_attributes = int(attribute.max()) + 1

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
        self.starts = nn.Buffer(_starts(sizes), persistent=False)

    def forward(self, user: Tensor, item: Tensor) -> GraphBatch:
        owners = torch.cat([user, item + self.n_users])
        graphs, graph_of_slot = self.graph_of_owner[owners].unique(return_inverse=True)
        sizes = self.sizes[graphs]
        nodes, graph_of_node = _ranges(self.starts[graphs], sizes)
        pairs, pair_of_node = self.pair_of_node[nodes].unique(return_inverse=True)
        node_of_use, slot_of_use = _ranges(_starts(sizes)[graph_of_slot], sizes[graph_of_slot])
        return GraphBatch(
            self.attribute[pairs],
            self.value[pairs],
            pair_of_node,
            graph_of_node,
            sizes,
            graph_of_slot,
            node_of_use,
            slot_of_use,
        )


def _starts(sizes: Tensor) -> Tensor:
    return sizes.cumsum(0) - sizes


def _ranges(starts: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The ranges laid end to end, and which range each element is from."""
    range_of = torch.repeat_interleave(sizes)
    return torch.arange(len(range_of), device=sizes.device) + (starts - _starts(sizes))[range_of], range_of
