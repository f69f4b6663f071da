"""GMCF: Su, Zhang, Erfani and Gan, "Neural Graph Matching based Collaborative Filtering", SIGIR 2021.

Equations 2 to 5, rearranged so that nothing is computed twice. Each quantity is computed at the level that
it depends on: once for an attribute-value pair, once for a graph's node, or once for a row's use of a node.
"""

import torch
from torch import Tensor, nn

from recmodels.data.dataset import SIDES, Features
from recmodels.models.gmcf.interactions import BiInteraction, NeuralInteraction
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.attribute_graphs import AttributeGraphs, GraphBatch
from recmodels.nn.attribute_nodes import Nodes
from recmodels.nn.device import to_autocast_dtype, to_device
from recmodels.nn.gru import Gru
from recmodels.nn.layers import embedding, mlp
from recmodels.nn.ragged import gather, to_float32
from recmodels.nn.tag_profiles import Profiles

Interaction = BiInteraction | NeuralInteraction
INTERACTIONS: dict[str, type[Interaction]] = {"bi": BiInteraction, "mlp": NeuralInteraction}


class Gmcf(NeuralRecommender):
    """The two graphs share every layer."""

    settings_class = GmcfSettings
    version = 2

    def __init__(self, features: Features, settings: GmcfSettings) -> None:
        super().__init__(features, settings)
        self.as_authors = settings.variant == "authors-code"
        nodes, dimension = Nodes.of(features, settings.attributes), settings.dimension
        self.embedding = embedding(nodes.n_attributes, dimension)
        self.profiles = None
        if settings.embedding != "none":
            self.profiles = Profiles(features, settings.embedding, dimension)
            n_tags = torch.cat([features.tensors[f"{side}_n_tags"] for side in SIDES])
            nodes = nodes.with_own_node(n_tags.nonzero().flatten())
        self.graphs = AttributeGraphs(features, nodes)
        self.inner = INTERACTIONS[settings.inner](settings) if settings.inner in INTERACTIONS else None
        self.cross = INTERACTIONS[settings.cross](settings) if settings.cross in INTERACTIONS else None
        if settings.fusing == "gru":
            self.gru = Gru(dimension, dimension)
        elif settings.fusing == "mlp":
            parts = 1 + (settings.inner != "none") + (settings.cross != "none")
            self.fusing_mlp = mlp(parts * dimension, settings.hidden, 1, dimension)
        if self.as_authors:
            # Tag nodes share the last one.
            self.scalars = nn.Parameter(torch.zeros(nodes.n_attributes + 1))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        batch: GraphBatch = self.graphs(user, item).padded_to_bucket()
        pairs = to_autocast_dtype(self._vectors(batch.attribute) * batch.value[:, None])
        cross = self.inner if self.settings.cross == "shared-mlp" else self.cross
        messages = matches = None
        if self.inner:
            messages = self._aggregated(self.inner.within(pairs, batch), batch, batch.graph_of_node)
        if cross:
            matches = self._aggregated(cross.across(pairs, batch), batch, batch.other_graph_of_use)
        fuse = self._fuse_in_turn if self.settings.fusing == "gru" else self._fuse_at_once
        fused = fuse(pairs, messages, matches, batch)

        # Equations 4 and 5.
        graphs = self._aggregated(to_float32(batch.sum_by_slot(fused)), batch, batch.graph_of_slot)
        output = (graphs[: len(user)] * graphs[len(user) :]).sum(dim=1)
        if self.as_authors:
            scalars = gather(self.scalars, batch.attribute.clamp(max=len(self.scalars) - 1)) * batch.value
            of_uses = gather(scalars, batch.pair_of_node[batch.node_of_use])
            output = output + batch.sum_by_slot(of_uses[:, None]).view(2, -1).sum(dim=0)
        return self.to_scores(output)

    def _vectors(self, attribute: Tensor) -> Tensor:
        if self.profiles is None:
            return gather(self.embedding.weight, attribute)
        owner = attribute - self.graphs.n_attributes
        return torch.cat([self.embedding(attribute[owner < 0]), self.profiles(owner[owner >= 0])])

    def _aggregated(self, sums: Tensor, batch: GraphBatch, graph: Tensor) -> Tensor:
        """Sums over the nodes of `graph`, which the authors' code turns into means."""
        return sums / to_device(sums, batch.graph_sizes[graph, None].clamp(min=1)) if self.as_authors else sums

    def _fuse_in_turn(
        self, pairs: Tensor, messages: Tensor | None, matches: Tensor | None, batch: GraphBatch
    ) -> Tensor:
        """The GRU reads u, z and s, from a state of zeros."""
        gru, to_nodes, to_uses = self.gru, batch.pairs_to_nodes, batch.nodes_to_uses
        biases = [bias.to(pairs.dtype) for bias in gru.from_zeros()]
        after_u = gru.step(gru.from_input(pairs), biases, pairs.new_zeros(()))
        state = to_nodes(after_u)
        if messages is not None:
            after_z = gru.step(gru.from_input(messages), [*map(to_nodes, gru.from_state(after_u))], state)
            # Section 4.6.3: a graph of one node has no z.
            has_z = batch.graph_sizes[batch.graph_of_node, None] + self.as_authors > 1
            state = after_z if has_z.all() else after_z.where(to_device(state, has_z), state)
        if matches is None:
            return to_uses(state)
        return gru.step(gru.from_input(matches), [*map(to_uses, gru.from_state(state))], to_uses(state))

    def _fuse_at_once(
        self, pairs: Tensor, messages: Tensor | None, matches: Tensor | None, batch: GraphBatch
    ) -> Tensor:
        parts = [gather(pairs, batch.pair_of_node[batch.node_of_use])]
        parts += [] if messages is None else [gather(messages, batch.node_of_use)]
        parts += [] if matches is None else [matches]
        if self.settings.fusing == "sum":
            return sum(parts[1:], parts[0])
        fused: Tensor = self.fusing_mlp(torch.cat(parts, dim=1))
        return fused
