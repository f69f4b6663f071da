"""The first stage of the hybrid: choosing each history's candidates, and computing their features."""

from collections.abc import Iterator
from contextlib import contextmanager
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
    is_unseen: Tensor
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
        scores = dict(self._scores(histories, seen))
        blend = self._prior.repeat(len(histories), 1)
        for name, weight in self._blend_weights.items():
            if name not in scores:
                continue
            with _hiding(scores[name], seen):
                best = scores[name].amax(dim=1, keepdim=True).nan_to_num_(neginf=0)
            if name == "sasrec":
                # Logits have no zero to scale from. The root of the probabilities is as flat as the other scores.
                blend.add_((scores[name] - best).clamp_(max=0).mul_(0.5).exp_(), alpha=weight)
            else:
                blend.addcmul_(scores[name], (weight / best).where(best > 1e-9, 0))
        with _hiding(blend, seen):
            values, items = blend.topk(min(count, seen.shape[1]))

        features = {name: dense.gather(1, items) for name, dense in {"blend": blend, **scores}.items()}
        features |= self._other_features(histories, seen, items)
        stacked = torch.stack([feature.expand_as(items) for feature in features.values()], dim=2)
        return Candidates(blend, items, values.isfinite(), stacked, list(features), seen)

    def _scores(self, histories: Histories, seen: SparseMatrix) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and the (users, items) scores of each base model, and of the content."""
        yield from self.models.score(histories)
        degree = self.statistics["degree"]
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
    def _prior(self) -> Tensor:
        """The (items,) part of the blend that is the same for every user. It is all that an empty history gets."""
        degree = self.statistics["degree"]
        parts = {"popularity": degree.sqrt(), "without events": (degree == 0).float()}
        if "trends" in self.statistics:
            parts["trend"] = self.statistics["trends"][:, 1].sqrt()
        weighted = [
            self._blend_weights.get(name, 0) * part / part.max().clamp(min=1e-9) for name, part in parts.items()
        ]
        return torch.stack(weighted).sum(dim=0)

    @cached_property
    def _spaces(self) -> dict[str, Tensor]:
        """The (items, width) unit vectors by which candidates are compared with a history's items."""
        spaces = self.models.item_vectors() | {"content": self.content}
        if self.holdout.is_in_order:
            spaces["graph"] = self.statistics["low_frequencies"]
        return {name: normalize(vectors) for name, vectors in spaces.items() if vectors.shape[1]}


@contextmanager
def _hiding(scores: Tensor, seen: SparseMatrix) -> Iterator[None]:
    """Set the seen items' (users, items) scores to minus infinity for a while, which costs far less than a copy."""
    saved = scores[seen.row, seen.column]
    scores[seen.row, seen.column] = -torch.inf
    yield
    scores[seen.row, seen.column] = saved
