"""The hybrid's scores for items without events, which only their content can give.

A ranker of its own learns them, on folds that hold out all events of some items.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.models.cold_start import cold_item_weight
from recmodels.models.content.item_content import ItemContent
from recmodels.models.content.model import Content, ContentSettings
from recmodels.models.hybrid.lists.cold_retrieval import ColdRetrieval
from recmodels.models.hybrid.lists.holdout import Holdout
from recmodels.models.hybrid.lists.ranker import Examples, LiftRanker
from recmodels.models.hybrid.lists.settings import ListHybridSettings
from recmodels.models.linear.item_item import positions_among
from recmodels.progress import log

# A fold holds out one item in this many, and there are as many folds as give about this many queries.
MAX_FOLDS, N_QUERIES = 5, 10_000
# With fewer users, the ranker could not be trained, so no fold is fitted.
MIN_USERS = 100
# The ranker also learns from this many random candidates, because among a few new items it has to score poor ones.
RANDOM_CANDIDATES = 30
# Beside a pool, it reranks at most this many.
POOL_CANDIDATES = 20


@dataclass(frozen=True)
class ColdItemScorer:
    """Scores the items that have no events, and those that were added after the fit."""

    model: Content
    ranker: LiftRanker
    # What `cold_item_weight` estimated for the catalogue's own cold items. An added item has the weight 1.
    weight: float
    n_candidates: int
    is_in_order: bool

    @classmethod
    def fit(
        cls,
        features: Features,
        settings: ListHybridSettings,
        content: ItemContent,
        holdout: Holdout,
        train: Interactions,
        valid: Interactions | None,
        device: torch.device,
    ) -> tuple[Self, dict[str, Any]]:
        """Fit the content model and the ranker, and return them with a log."""
        histories, model = train.histories(features), Content(features, ContentSettings())
        log.info("hybrid: learning to score new items by %s", ", ".join(sorted({*content.vectors, *content.terms})))
        model.learn_from(content, histories, device)
        one_item = ColdRetrieval(model, torch.tensor([0], device=device), holdout.is_in_order)
        names = one_item.candidates(histories.select(torch.tensor([0])), 1).feature_names
        ranker = LiftRanker(len(names), settings.hidden, settings.layers).to(device)
        parts = cold_examples(model, histories, holdout, _n_cold_candidates(settings))
        n_queries = sum(len(part.users) for part in parts)
        losses = ranker.fit(Examples.concat(parts), settings.epochs) if parts else []
        weight = cold_item_weight(train, valid, features.n_items)
        training_log = {"features": names, "queries": n_queries, "ranker_losses": losses, "weight": weight}
        return cls(model, ranker, weight, _n_cold_candidates(settings), holdout.is_in_order), training_log

    def refit(self, features: Features, histories: Histories) -> Self:
        """Fit the content model on more events. The items that have none even then are no better than average."""
        model = Content(features, self.model.settings)
        model.learn_from(self.model.content, histories, self.model.device)
        return replace(self, model=model, weight=min(self.weight, 1.0))

    def with_new_items(self, features: Features) -> Self:
        """Return the scorer of a catalogue that has further items at its end."""
        return replace(self, model=self.model.with_new_items(features))

    @cached_property
    def items(self) -> Tensor:
        """The (cold items,) indexes, in ascending order."""
        degree = self.model.weights["degree"]
        return (pad(degree, (0, self.model.features.n_items - len(degree))) == 0).nonzero().flatten()

    def score(self, histories: Histories) -> Tensor:
        """Return the (users, cold items) log odds that an event is with this item, against any item with events."""
        candidates = self._retrieval.candidates(histories, self.n_candidates)
        log_lifts = candidates.merge(self.ranker.predict(candidates.features, candidates.is_unseen))
        degree = self.model.weights["degree"]
        return log_lifts + math.log(self.weight) * (self.items < len(degree)) - degree.count_nonzero().log()

    def state(self) -> dict[str, dict[str, Tensor]]:
        """Return the tensors of each part."""
        weight = {"weight": torch.tensor(self.weight, dtype=torch.float64)}
        return {"content": self.model.weights, "cold-ranker": self.ranker.state_dict(), "cold-items": weight}

    @classmethod
    def from_state(
        cls,
        features: Features,
        settings: ListHybridSettings,
        content_settings: Mapping[str, Any],
        holdout: Holdout,
        state: Mapping[str, dict[str, Tensor]],
    ) -> Self:
        """Restore what `state` returned."""
        model = Content(features, ContentSettings(**content_settings))
        model.set_weights(state["content"])
        ranker = LiftRanker.from_state(state["cold-ranker"], settings.hidden, settings.layers)
        return cls(
            model, ranker, float(state["cold-items"]["weight"]), _n_cold_candidates(settings), holdout.is_in_order
        )

    @cached_property
    def _retrieval(self) -> ColdRetrieval:
        return ColdRetrieval(self.model, self.items, self.is_in_order)


def _n_cold_candidates(settings: ListHybridSettings) -> int:
    return min(settings.candidates, POOL_CANDIDATES) if settings.retrieval == "pool" else settings.candidates


def cold_examples(model: Content, histories: Histories, holdout: Holdout, count: int) -> list[Examples]:
    """Hold out some items at a time, fit a model like `model` without their events, and ask it for those events."""
    features, parts = model.features, []
    n_users, warm = int(histories.lengths.count_nonzero()), histories.items.unique()
    if n_users < MIN_USERS or len(warm) < MAX_FOLDS:
        return []
    n_folds = min(MAX_FOLDS, math.ceil(N_QUERIES / n_users))
    for held_out in warm[torch.randperm(len(warm))][: len(warm) // MAX_FOLDS * n_folds].chunk(n_folds):
        position = positions_among(held_out, features.n_items)
        fold_model = Content(features, model.settings)
        fold_model.learn_from(model.content, histories.filter(position[histories.items] < 0), model.device)
        retrieval = ColdRetrieval(fold_model, held_out.to(model.device), holdout.is_in_order)
        queries = holdout.queries_for_items(histories, position >= 0, N_QUERIES // n_folds)
        for block, targets in queries.blocks(features.task.users_per_block(features.n_items)):
            candidates = retrieval.candidates(block, count, RANDOM_CANDIDATES)
            targets = replace(targets, items=position[targets.items])
            parts.append(Examples.from_candidates(candidates, targets, len(held_out)))
    return parts
