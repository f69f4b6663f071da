"""Choosing candidates among items without events, and computing their features from content alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding, normalize

from recmodels.data.histories import Histories
from recmodels.models.content.model import Content
from recmodels.models.hybrid.lists.candidate_features import Named, similarity_features
from recmodels.models.hybrid.lists.candidates import Candidates, hiding
from recmodels.models.hybrid.lists.warm_neighbours import WarmNeighbours
from recmodels.models.linear.item_item import select_columns
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix

# About this many items with events stand for the whole catalogue, wherever a score is compared with all others.
REFERENCE_ITEMS = 2048
# An item's density is the log mean exponential of its cosines to those, at this temperature.
DENSITY_TEMPERATURE = 0.1


@dataclass(frozen=True)
class ColdRetrieval:
    """Chooses candidates among some items by a content model that has learned none of their events."""

    model: Content
    # The (cold items,) indexes in the catalogue. Candidates are positions in this tensor.
    items: Tensor
    is_in_order: bool

    def candidates(self, histories: Histories, count: int, n_random: int = 0) -> Candidates:
        """Choose at most `count` candidates for each history, and `n_random` others to learn from."""
        model = self.model
        seen = select_columns(interaction_matrix(histories, model.features.n_items, model.device), self.items)
        users = model.user_vectors(histories)
        of_reference, of_items = (score(users) for score in self._scorers)
        mean_score = of_reference.logsumexp(1, keepdim=True) - math.log(len(self._reference))
        log_lifts = of_items - mean_score
        with hiding(log_lifts, seen):
            chosen = log_lifts.topk(min(count, len(self.items))).indices
            if n_random:
                draws = torch.rand(log_lifts.shape).to(log_lifts).scatter_(1, chosen, -1)
                chosen = torch.cat([chosen, draws.topk(min(n_random, len(self.items) - chosen.shape[1])).indices], 1)
            is_unseen = log_lifts.gather(1, chosen).isfinite()
        features = {"mean score": mean_score, **dict(self._features(histories, chosen))}
        return Candidates.describe(log_lifts, chosen, is_unseen, features, seen)

    def _features(self, histories: Histories, chosen: Tensor) -> Named:
        model, items = self.model, self.items[chosen]
        matrix = model.history_matrix(histories)
        total = matrix.row_sums(matrix.value).clamp(min=1e-9)[:, None]
        yield "history length", matrix.row_counts().log1p()[:, None]
        typical_popularity = model.log_popularity[self._reference].mean()
        yield "predicted popularity", model.log_popularity[items] - typical_popularity
        for number, amounts in enumerate(model.content.amounts.unbind(1)):
            yield f"amount of content {number}", amounts[items]
        row = torch.arange(len(items), device=items.device).repeat_interleave(items.shape[1])
        for name in model.content.terms:
            shared = model.content.term_similarity_at(name, matrix, row, items.flatten()).view_as(items)
            yield f"shared {name}", (shared / total).abs().sqrt()
        rows = CsrMatrix.from_coordinates(matrix)
        for name, vectors in self._spaces.items():
            centroids = rows @ vectors / total
            yield f"{name} coherence of the history", centroids.norm(dim=1, keepdim=True)
            yield f"{name} density", self._densities[name][chosen]
        for name, vectors in model.content.vectors.items():
            yield f"{name} ridge", (embedding(items, vectors) @ normalize(rows @ vectors)[..., None]).squeeze(2)
        shares = matrix.with_values(matrix.value / total[matrix.row, 0])
        for name, neighbours in self._neighbours.items():
            yield f"{name} neighbours' lift", neighbours.log_lift(shares, chosen)
            yield f"{name} neighbours' popularity", neighbours.log_popularity[chosen] - typical_popularity
        yield from similarity_features(self._spaces, histories, items, self.is_in_order)

    @cached_property
    def _scorers(self) -> list[Callable[[list[Tensor]], Tensor]]:
        return [self.model.scorer_of(items) for items in (self._reference, self.items)]

    @cached_property
    def _spaces(self) -> dict[str, Tensor]:
        return {"tuned": self.model.tuned_vectors, **self.model.content.unit_vectors}

    @cached_property
    def _neighbours(self) -> dict[str, WarmNeighbours]:
        spaces, degree = self.model.content.unit_vectors, self.model.weights["degree"]
        return {name: WarmNeighbours.find(vectors, self.items, degree) for name, vectors in spaces.items()}

    @cached_property
    def _reference(self) -> Tensor:
        warm = self.model.weights["degree"].nonzero().flatten()
        return warm[:: math.ceil(len(warm) / REFERENCE_ITEMS)]

    @cached_property
    def _densities(self) -> dict[str, Tensor]:
        """How crowded each cold item's part of each space is. A high cosine means less where there are many."""
        return {
            name: torch.cat(
                [
                    (vectors[block] @ vectors[self._reference].T / DENSITY_TEMPERATURE).logsumexp(dim=1)
                    for block in self.items.split(REFERENCE_ITEMS)
                ]
            )
            for name, vectors in self._spaces.items()
        }
