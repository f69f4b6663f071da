"""GMCF: Su, Zhang, Erfani and Gan, "Neural Graph Matching based Collaborative Filtering", SIGIR 2021.

Equations 2 to 5 are rearranged so that nothing is computed twice. Each quantity is computed at the level that it
depends on: once for an attribute-value pair, once for a graph's node, or once for a node's occurrence in a row.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recmodels.data.dataset import SIDES, Features, Interactions
from recmodels.data.histories import Histories
from recmodels.models.gmcf.catalogue import GRAPHS_PER_PART, Graphs, match_all
from recmodels.models.gmcf.fixed_shapes import FixedShapeGmcf
from recmodels.models.gmcf.grouping import group_batches, grouped_order
from recmodels.models.gmcf.interactions import BiInteraction, NeuralInteraction
from recmodels.models.gmcf.settings import GmcfSettings
from recmodels.models.neural import SCORING_BATCH_SIZE
from recmodels.models.pairs import PairRecommender
from recmodels.nn.attribute_graphs import AttributeGraphs, GraphBatch
from recmodels.nn.attribute_nodes import AttributeNodes
from recmodels.nn.bag_sum import BagSum
from recmodels.nn.device import to_autocast_dtype, to_device
from recmodels.nn.gru import SplitGruCell
from recmodels.nn.layers import embedding, mlp
from recmodels.nn.ragged import gather, to_float32
from recmodels.nn.tag_profiles import ProfileEmbeddings

Interaction = BiInteraction | NeuralInteraction
INTERACTION_LAYERS: dict[str, type[Interaction]] = {"bi": BiInteraction, "mlp": NeuralInteraction}


class Gmcf(PairRecommender):
    """Matches a user's attribute graph with an item's. The two graphs share every layer."""

    settings_class = GmcfSettings
    version = 3
    scoring_cost = 1 / 10
    scores_each_pair = True

    def __init__(self, features: Features, settings: GmcfSettings) -> None:
        super().__init__(features, settings)
        self.follows_authors_code = settings.variant == "authors-code"
        nodes, dimension = AttributeNodes.from_features(features, settings.attributes), settings.dimension
        self.embedding = embedding(nodes.n_attributes, dimension)
        self.profiles = None
        if settings.embedding != "none":
            self.profiles = ProfileEmbeddings(features, settings.embedding, dimension)
            n_tags = torch.cat([features.tensors[f"{side}_n_tags"] for side in SIDES])
            nodes = nodes.with_profile_nodes(n_tags.nonzero().flatten())
        self.graphs = AttributeGraphs(features, nodes)
        self.inner = INTERACTION_LAYERS[settings.inner](settings) if settings.inner in INTERACTION_LAYERS else None
        self.cross = INTERACTION_LAYERS[settings.cross](settings) if settings.cross in INTERACTION_LAYERS else None
        if settings.fusing == "gru":
            self.gru = SplitGruCell(dimension, dimension)
        elif settings.fusing == "mlp":
            parts = 1 + (settings.inner != "none") + (settings.cross != "none")
            self.fusing_mlp = mlp(parts * dimension, settings.hidden, 1, dimension)
        if self.follows_authors_code:
            # These are first-order weights. All tag profile nodes share the last one.
            self.scalars = nn.Parameter(torch.zeros(nodes.n_attributes + 1))

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        batch: GraphBatch = self.graphs(user, item).padded_to_rounded_size()
        attribute_vectors = to_autocast_dtype(self._embed(batch.attribute) * batch.value[:, None])
        cross = self.inner if self.settings.cross == "shared-mlp" else self.cross
        messages = matches = None
        if self.inner:
            messages = self._sum_or_mean(
                self.inner.inner_interactions(attribute_vectors, batch), batch, batch.graph_of_node
            )
        if cross:
            matches = self._sum_or_mean(
                cross.cross_interactions(attribute_vectors, batch), batch, batch.other_graph_of_occurrence
            )
        fuse = self._fuse_with_gru if self.settings.fusing == "gru" else self._fuse_with_sum_or_mlp
        fused = fuse(attribute_vectors, messages, matches, batch)

        # Equation 4 sums each graph's nodes, and equation 5 takes the dot product of the two sums.
        graphs = self._sum_or_mean(to_float32(batch.sum_by_slot(fused)), batch, batch.graph_of_slot)
        output = (graphs[: len(user)] * graphs[len(user) :]).sum(dim=1)
        if self.follows_authors_code:
            scalars = gather(self.scalars, batch.attribute.clamp(max=len(self.scalars) - 1)) * batch.value
            occurrences = gather(scalars, batch.pair_of_node[batch.node_of_occurrence])
            output = output + batch.sum_by_slot(occurrences[:, None]).view(2, -1).sum(dim=0)
        return self.to_scores(output)

    def training_batches(self, train: Interactions) -> Sequence[Tensor]:
        batches = super().training_batches(train)
        # Under the list tasks, most of a step's items are negatives, which are drawn anew for each row.
        if self.settings.batches == "shuffled" or self.task.has_only_positives:
            return batches
        return group_batches(batches, train.user, train.item)

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        order = grouped_order(users, items, SCORING_BATCH_SIZE)
        scores = super().score_pairs(users[order], items[order])
        return torch.empty_like(scores).index_copy_(0, order, scores)

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        if self.follows_authors_code or (self.settings.cross, self.settings.fusing) != ("bi", "gru"):
            return super().score_items(histories)
        if self.training:
            self.eval()
        none, items = torch.arange(0), torch.arange(self.features.n_items)
        user_parts = [self._graphs_before_matching(part, none) for part in histories.users.split(GRAPHS_PER_PART)]
        output = self.embedding.weight.new_empty(len(histories), len(items))
        for part, columns in zip(items.split(GRAPHS_PER_PART), output.split(GRAPHS_PER_PART, dim=1), strict=True):
            item_part = self._graphs_before_matching(none, part)
            columns.copy_(torch.cat([match_all(self.gru, user_part, item_part) for user_part in user_parts]))
        return self.to_scores(output).view_as(output)

    def fixed_shape_loss(self, rows: Interactions) -> FixedShapeGmcf:
        return FixedShapeGmcf(self, rows)

    def _embed(self, attribute: Tensor) -> Tensor:
        """Embed sorted (pairs,) attributes, of which the last may be tag profiles, and return (pairs, dimension)."""
        if self.profiles is None:
            return gather(self.embedding.weight, attribute)
        profile = attribute - self.graphs.n_attributes
        return torch.cat([self.embedding(attribute[profile < 0]), self.profiles(profile[profile >= 0])])

    def _graphs_before_matching(self, user: Tensor, item: Tensor) -> Graphs:
        """Pass the messages within the graphs of some users or some items. The other argument is empty."""
        batch: GraphBatch = self.graphs(user, item)
        vectors = self._embed(batch.attribute) * batch.value[:, None]
        messages = self.inner.inner_interactions(vectors, batch) if self.inner else None
        return Graphs(batch, vectors, self._state_before_matching(vectors, messages, batch))

    def _sum_or_mean(self, sums: Tensor, batch: GraphBatch, graph: Tensor) -> Tensor:
        """Return sums over the nodes of the graphs in `graph` as they are, or as means in the authors' variant."""
        return (
            sums / to_device(sums, batch.graph_sizes[graph, None].clamp(min=1)) if self.follows_authors_code else sums
        )

    def _fuse_with_gru(
        self, attribute_vectors: Tensor, messages: Tensor | None, matches: Tensor | None, batch: GraphBatch
    ) -> Tensor:
        """Run the GRU from a zero state over each node's embedding u, messages z and matches s.

        These are (pairs, dimension), (nodes, dimension) and (occurrences, dimension), and the result is like the last.
        """
        state = self._state_before_matching(attribute_vectors, messages, batch)
        if matches is None:
            return batch.nodes_to_occurrences(state)
        return self.gru.step_from_shared(matches, state, batch.nodes_to_occurrences)

    def _state_before_matching(self, attribute_vectors: Tensor, messages: Tensor | None, batch: GraphBatch) -> Tensor:
        """Return the GRU's (nodes, dimension) state after u and z, which do not depend on the other graph."""
        zero_state = attribute_vectors.new_zeros(1, self.settings.dimension)
        to_pairs, to_nodes = BagSum.from_index(torch.zeros_like(batch.attribute)), batch.pairs_to_nodes
        after_u = self.gru.step_from_shared(attribute_vectors, zero_state, to_pairs)
        if messages is None:
            return to_nodes(after_u)
        after_z = self.gru.step_from_shared(messages, after_u, to_nodes)
        # As section 4.6.3 says, a graph of one node has no messages. The authors' code adds self-loops.
        if self.follows_authors_code or 1 not in batch.graph_sizes:
            return after_z
        has_messages = batch.graph_sizes[batch.graph_of_node, None] > 1
        return after_z.where(to_device(after_z, has_messages), to_nodes(after_u))

    def _fuse_with_sum_or_mlp(
        self, attribute_vectors: Tensor, messages: Tensor | None, matches: Tensor | None, batch: GraphBatch
    ) -> Tensor:
        """Fuse u, z and s by their sum or by an MLP, and return (occurrences, dimension)."""
        parts = [gather(attribute_vectors, batch.pair_of_node[batch.node_of_occurrence])]
        parts += [] if messages is None else [gather(messages, batch.node_of_occurrence)]
        parts += [] if matches is None else [matches]
        if self.settings.fusing == "sum":
            return sum(parts[1:], parts[0])
        fused: Tensor = self.fusing_mlp(torch.cat(parts, dim=1))
        return fused
