"""GMCF's training step with fixed shapes.

Finding a batch's distinct graphs would give other shapes in every step, so each row has its own copy of its two.
A batch of n rows has 2n slots: its users, then its items. Its ragged lists are the nodes, the inner edges and the cross
edges.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from recmodels.data.dataset import Interactions
from recmodels.models.fixed_pairs import FixedShapePairLoss
from recmodels.models.gmcf.interactions import NeuralInteraction
from recmodels.nn.device import to_autocast_dtype
from recmodels.nn.padded_ranges import concat_padded
from recmodels.nn.ragged import gather, offsets_of, segment_sum
from recmodels.nn.tag_profiles import ProfileProjection
from recmodels.training.fixed_shapes import NoFixedShapesError

if TYPE_CHECKING:
    from recmodels.models.gmcf.model import Gmcf

# The edges are processed in chunks whose hidden layer has at most this many elements, which is 512 MB in float32.
CHUNK_ELEMENTS = 1 << 27
# Beyond this, graphs are so large that the ragged step gains more by passing each distinct one once.
MAX_CHUNKS = 8


class FixedShapeGmcf(FixedShapePairLoss):
    """Computes what `Gmcf.forward` does, with the same weights."""

    def __init__(self, model: Gmcf, rows: Interactions) -> None:
        if model.follows_authors_code:
            raise NoFixedShapesError("train.variant is authors-code")
        super().__init__(model, rows)
        graphs, settings = model.graphs, model.settings
        self._gmcf, self._cross = model, model.inner if settings.cross == "shared-mlp" else model.cross
        self._edges_per_chunk = max(1, CHUNK_ELEMENTS // max(settings.hidden, settings.dimension))
        self._host_sizes = graphs.sizes[graphs.graph_of_owner]
        self._sizes = self._host_sizes.to(self.device)
        self._starts = graphs.starts[graphs.graph_of_owner].to(self.device)
        self._attribute = graphs.attribute[graphs.pair_of_node].to(self.device)
        self._value = gather(graphs.value, graphs.pair_of_node)

    def lengths(self, user: Tensor, item: Tensor) -> list[Tensor]:
        m, n = self._host_sizes[user], self._host_sizes[item]
        # The element-wise product is summed without forming any edge.
        inner, cross = (isinstance(part, NeuralInteraction) for part in (self._gmcf.inner, self._cross))
        return [m + n, (m * (m - 1) + n * (n - 1)) * inner, 2 * m * n * cross]

    def check(self, capacities: Sequence[int]) -> None:
        if (n_edges := sum(capacities[1:])) > MAX_CHUNKS * self._edges_per_chunk:
            raise NoFixedShapesError(f"a batch has about {n_edges:,} edges")

    def score(self, capacities: Sequence[int], user: Tensor, item: Tensor) -> Tensor:
        model, (n_nodes, n_inner_edges, n_cross_edges) = self._gmcf, capacities
        owners = torch.cat([user, item])
        sizes = self._sizes[owners]
        node, slot, is_real = concat_padded(self._starts[owners], sizes, n_nodes)
        values = self._value[node] * is_real
        nodes = to_autocast_dtype(self._embed(self._attribute[node], slot, user, item) * values[:, None])

        first_node, other_slot = offsets_of(sizes), (slot + len(user)) % len(owners)
        n_neighbours, messages, matches = (sizes[slot] - 1) * is_real, None, None
        if isinstance(model.inner, NeuralInteraction):
            messages = self._sum_messages(model.inner, nodes, first_node[slot], n_neighbours, n_inner_edges)
        elif model.inner:
            messages = nodes * (gather(segment_sum(nodes, slot, len(owners)), slot) - nodes)
        if isinstance(self._cross, NeuralInteraction):
            n_others = sizes[other_slot] * is_real
            matches = self._sum_messages(self._cross, nodes, first_node[other_slot], n_others, n_cross_edges)
        elif self._cross:
            matches = nodes * gather(segment_sum(nodes, slot, len(owners)), other_slot)

        fused = self._fuse(nodes, messages, matches, n_neighbours > 0)
        users, items = segment_sum(fused * is_real[:, None], slot, len(owners)).chunk(2)
        return model.to_scores((users * items).sum(dim=1))

    def _embed(self, attribute: Tensor, slot: Tensor, user: Tensor, item: Tensor) -> Tensor:
        """Embed the (nodes,) attributes, some of which may be the tag profile of their slot's user or item."""
        model, n_attributes = self._gmcf, self._gmcf.graphs.n_attributes
        if model.profiles is None:
            return gather(model.embedding.weight, attribute)
        sides = ((model.profiles.user, user), (model.profiles.item, item - self._n_users))
        profiles = torch.cat([_project(side, index) for side, index in sides])
        vectors = gather(model.embedding.weight, attribute.clamp(max=n_attributes - 1))
        return vectors.where(attribute[:, None] < n_attributes, gather(profiles, slot))

    def _sum_messages(
        self, interaction: NeuralInteraction, nodes: Tensor, first_sender: Tensor, n_senders: Tensor, n_edges: int
    ) -> Tensor:
        """Apply the MLP to each edge, and return each node's sum as a (nodes, dimension) tensor.

        Args:
            interaction: It holds the MLP.
            nodes: The (nodes, dimension) embeddings.
            first_sender: The (nodes,) first of the consecutive nodes that send to each one.
            n_senders: The (nodes,) number of them, without the receiver if it lies among them.
            n_edges: The capacity for edges.
        """
        as_receiver, as_sender = interaction.first_layer(nodes)
        _, *later = interaction.mlp
        # The last layer is linear, so it can be applied after the sum.
        on_edges, last = later[:-1], later[-1] if later else None

        def sum_chunk(skip: int, length: int, as_receiver: Tensor, as_sender: Tensor) -> Tensor:
            sender, receiver, is_real = concat_padded(first_sender, n_senders, length, skip)
            sender = sender + (is_real & (first_sender[receiver] <= receiver) & (receiver <= sender))
            hidden = gather(as_receiver, receiver) + gather(as_sender, sender)
            for layer in on_edges:
                hidden = layer(hidden)
            # The padding is summed into a spare row.
            return segment_sum(hidden, receiver.where(is_real, len(nodes)), len(nodes) + 1)[:-1]

        size = self._edges_per_chunk
        if n_edges <= size:
            sums = sum_chunk(0, n_edges, as_receiver, as_sender)
        else:
            sums = as_receiver.new_zeros(())
            for skip in range(0, n_edges, size):
                # The backward pass computes each chunk again, so only one is in memory at a time.
                chunk = partial(sum_chunk, skip, min(size, n_edges - skip))
                sums = sums + checkpoint(chunk, as_receiver, as_sender, use_reentrant=False, preserve_rng_state=False)
        return last(sums) + (n_senders[:, None] - 1) * last.bias if isinstance(last, nn.Linear) else sums

    def _fuse(self, nodes: Tensor, messages: Tensor | None, matches: Tensor | None, has_messages: Tensor) -> Tensor:
        """Fuse each node's embedding with its messages and matches. All are (nodes, dimension), as is the result."""
        model = self._gmcf
        if model.settings.fusing != "gru":
            parts = [part for part in (nodes, messages, matches) if part is not None]
            fused: Tensor = (
                sum(parts[1:], nodes) if model.settings.fusing == "sum" else model.fusing_mlp(torch.cat(parts, dim=1))
            )
            return fused
        gru = model.gru
        biases = [bias.to(nodes.dtype) for bias in gru.gate_biases()]
        state = gru.step(gru.input_gates(nodes), biases, nodes.new_zeros(()))
        if messages is not None:
            state = gru.step(gru.input_gates(messages), gru.hidden_gates(state), state).where(
                has_messages[:, None], state
            )
        return state if matches is None else gru.step(gru.input_gates(matches), gru.hidden_gates(state), state)


def _project(side: nn.Module, index: Tensor) -> Tensor:
    """Project the profiles of (rows,) users or items, without looking for the distinct ones as the module does."""
    assert isinstance(side, ProfileProjection)
    projected: Tensor = side.projection(gather(side.vectors, index))
    return projected
