"""The first stage of the hybrid: choosing each history's candidates, and computing their features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.histories import Histories
from recmodels.models.hybrid.lists import candidate_features
from recmodels.models.hybrid.lists.base_models import BaseModels
from recmodels.models.hybrid.lists.holdout import Holdout
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix, recency_matrix
from recmodels.nn.linear_algebra import SparseMatrix

# The blend adds up these scores, each divided by its largest for the user. They only have to bring the right items
# among the candidates, and the ranker orders those.
BLEND_WEIGHTS = {
    "ials": 1.0,
    "ease": 1.0,
    "chebycf": 1.0,
    "user-knn": 1.0,
    "item-knn": 0.3,
    "content": 0.1,
    "popularity": 0.01,
}
ORDERED_BLEND_WEIGHTS = {"linear-next": 1.0, "item-knn, recent": 0.3, "trend": 0.5}
NEXT_ITEM_BLEND_WEIGHTS = {
    "sasrec": 4.0,
    "linear-next": 4.0,
    "linear-next, latest": 1.0,
    "item-knn, recent": 0.5,
    "ials": 0.5,
    "content": 0.5,
    "popularity": 0.01,
}
# If whole items are held out, only content can find them.
NEW_ITEM_BLEND_WEIGHTS = {"content": 1.0, "without events": 2.0}


@dataclass(frozen=True)
class Candidates:
    """The first stage's result for a block of histories."""

    # The (users, items) blend of the base models' scores.
    blend: Tensor
    # The (users, candidates) items with the best blend, best first. They hold a seen item only if no other is left.
    items: Tensor
    # Their (users, candidates, features), of which the blend is the first.
    features: Tensor
    feature_names: list[str]
    # The histories, as a (users, items) matrix.
    seen: SparseMatrix


@dataclass(frozen=True)
class Retrieval:
    """Base models and statistics that come from the same events."""

    holdout: Holdout
    models: BaseModels
    statistics: dict[str, Tensor]
    # The (items, width) unit vectors of the items' attributes and tags. The width is 0 if there are none.
    content: Tensor

    def candidates(self, histories: Histories, count: int) -> Candidates:
        """Choose at most `count` candidates for each history."""
        seen = interaction_matrix(histories, len(self.content), self.content.device)
        blend, scores = self.content.new_zeros(seen.shape), {}
        for name, dense in self._scores(histories, seen):
            scores[name] = dense
            if weight := self._blend_weights.get(name):
                # Logits have no zero to scale from. The root of the probabilities is as flat as the other scores.
                unseen = dense.index_put((seen.row, seen.column), dense.new_tensor(-1e4))
                best = unseen.amax(dim=1, keepdim=True)
                if name == "sasrec":
                    blend.add_((dense - best).clamp_(max=0).mul_(0.5).exp_(), alpha=weight)
                else:
                    blend.addcmul_(dense, (weight / best).where(best > 1e-9, 0))
        chosen = blend.index_put((seen.row, seen.column), blend.new_tensor(-torch.inf))
        items = chosen.topk(min(count, seen.shape[1])).indices

        features = {"blend": blend.gather(1, items)}
        features |= {
            name: dense.gather(1, items) for name, dense in scores.items() if name not in ("popularity", "trend")
        }
        features |= self._other_features(histories, seen, items)
        stacked = torch.stack([feature.expand_as(items) for feature in features.values()], dim=2)
        return Candidates(blend, items, stacked, list(features), seen)

    def _scores(self, histories: Histories, seen: SparseMatrix) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and the (users, items) scores of all that can bring an item among the candidates."""
        yield from self.models.score(histories)
        degree = self.statistics["degree"]
        yield "popularity", degree.sqrt().expand(seen.shape)
        if "trend" in self._blend_weights and "trends" in self.statistics:
            yield "trend", self.statistics["trends"][:, 1].sqrt().expand(seen.shape)
        if "without events" in self._blend_weights:
            yield "without events", (degree == 0).float().expand(seen.shape)
        if self.content.shape[1]:
            if self.holdout.kind == "next":
                seen = recency_matrix(histories, len(degree), 0.7, 20, degree.device)
            # Many items have the same attributes, and of those the popular ones are the better guess.
            yield (
                "content",
                ((CsrMatrix.from_coordinates(seen) @ self.content) @ self.content.T).mul_((degree + 1) ** 0.25),
            )

    def _other_features(self, histories: Histories, seen: SparseMatrix, items: Tensor) -> candidate_features.Named:
        yield from candidate_features.count_features(self.statistics, seen, items)
        yield from candidate_features.band_features(self.statistics, seen, items)
        yield from candidate_features.similarity_features(self._spaces, histories, items, self.holdout.is_in_order)
        if self.holdout.is_in_order:
            yield from candidate_features.transition_features(self.statistics, histories, items)
        if "trends" in self.statistics:
            yield from candidate_features.time_features(self.statistics, histories, items)

    @cached_property
    def _blend_weights(self) -> dict[str, float]:
        if self.holdout.kind == "next":
            return NEXT_ITEM_BLEND_WEIGHTS
        if self.holdout.kind == "items":
            return NEW_ITEM_BLEND_WEIGHTS
        return BLEND_WEIGHTS | (ORDERED_BLEND_WEIGHTS if self.holdout.is_in_order else {})

    @cached_property
    def _spaces(self) -> dict[str, Tensor]:
        """The (items, width) unit vectors by which candidates are compared with a history's items."""
        spaces = self.models.item_vectors() | {"content": self.content}
        if self.holdout.is_in_order:
            spaces["graph"] = self.statistics["low_frequencies"]
        return {name: normalize(vectors) for name, vectors in spaces.items() if vectors.shape[1]}
