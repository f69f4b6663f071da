"""The hybrid for lists: base models choose candidates, and a network that learned from held-out events orders them."""

import copy
import math
from collections import deque
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.data.model_folder import WEIGHTS, read_json, write_json
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.errors import ModelError
from recmodels.models.content.item_content import ItemContent
from recmodels.models.history_based import load_histories, save_histories, score_pairs_from_histories
from recmodels.models.hybrid.lists.base_models import (
    BaseModels,
    Plan,
    affordable_folds,
    plan_base_models,
    plan_for_pool,
)
from recmodels.models.hybrid.lists.candidate_features import BAND_EDGES
from recmodels.models.hybrid.lists.candidates import Candidates
from recmodels.models.hybrid.lists.cold_items import ColdItemScorer
from recmodels.models.hybrid.lists.holdout import Holdout, infer_holdout
from recmodels.models.hybrid.lists.pool import GROUP_USERS, PoolRetrieval
from recmodels.models.hybrid.lists.ranker import Examples, Ranker
from recmodels.models.hybrid.lists.repeats import RepeatRanker, count_repeats, has_repeats
from recmodels.models.hybrid.lists.retrieval import Retrieval
from recmodels.models.hybrid.lists.settings import ListHybridSettings
from recmodels.models.hybrid.lists.statistics import count_statistics
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.sparse_rows import coalesce, keep_entries, keep_highest
from recmodels.progress import log
from recmodels.recommender import LIST_TASKS, FitContext, Recommender

STRUCTURE = "hybrid.json"
# The ranker of repeats learns from about this many of the latest queries. More would only take memory.
MAX_REPEAT_QUERIES = 15_000
# A shortlist has at most this many times as many items as there are candidates.
MAX_SHORTLIST = 4
# Beside a pool, the graph's spectrum has at most this rank.
POOL_RANK = 100


class ListHybrid(Recommender):
    """Reranks each history's best candidates. The other items follow them, in the order of the base models' blend.

    Items without events are scored by their content, and a user's own items by the user's record with them. All are on
    the same scale: the logarithm of a probability.
    """

    tasks = LIST_TASKS
    settings_class = ListHybridSettings
    version = 5
    settings: ListHybridSettings
    retrieval: Retrieval
    ranker: Ranker
    # There is none if the data has no repeats.
    repeat_ranker: RepeatRanker | None
    # The share of the held-out events that were among the candidates, of those whose item has other events.
    candidate_recall: float
    # There is none if nothing is known of the items but their ids.
    cold_items: ColdItemScorer | None
    # `score_pairs` is given only a user's index, and scores this history of theirs.
    training_histories: Histories

    def __init__(self, features: Features, settings: ListHybridSettings) -> None:
        super().__init__(features, settings.adapted_to(features))
        self._has_pool = self.settings.retrieval == "pool"

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> dict[str, Any]:
        self.training_histories = histories = train.histories(self.features)
        first = context.first_model
        if isinstance(first, ListHybrid):
            # The features mean the same on a few more rows, so a refit keeps the rankers.
            self.ranker, self.candidate_recall = first.ranker, first.candidate_recall
            self.repeat_ranker = first.repeat_ranker
            self.retrieval = self._fit_retrieval(first.retrieval, histories, context)
            self.cold_items = first.cold_items and first.cold_items.refit(self.features, histories)
            return {}

        holdout, content = self._choose_holdout(train, valid), ItemContent.fit(self.features, context.device)
        training_log = self._fit_warm_items(histories, holdout, content, context)
        self.cold_items = None
        if not content.is_empty:
            self.cold_items, training_log["cold_items"] = ColdItemScorer.fit(
                self.features, self.settings, content, holdout, train, valid, context.device
            )
        return training_log

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        if len(histories) > 1:
            return self._score(histories)
        # One request is a thousand small operations, whose bookkeeping this mode saves. The copy is an ordinary tensor.
        with torch.inference_mode():
            scores = self._score(histories)
        return scores.clone()

    @torch.no_grad()
    def shortlists(self, histories: Histories) -> SparseMatrix | None:
        """Return the highest of the scores that `score_items` gives, if the candidates come from a pool."""
        if not isinstance(self.retrieval, PoolRetrieval):
            return None
        rows, items, scores = [], [], []
        for group in self.retrieval.split_by_length(histories):
            part = self._shortlists(histories.select(group))
            rows.append(group.to(part.row.device)[part.row])
            items.append(part.column)
            scores.append(part.value)
        shape = (len(histories), self.features.n_items)
        return coalesce(SparseMatrix(torch.cat(rows), torch.cat(items), torch.cat(scores), shape))

    def _score(self, histories: Histories) -> Tensor:
        candidates, scores = self._rerank(histories)
        if isinstance(self.retrieval, PoolRetrieval):
            scores = self.retrieval.spread_over_catalogue(histories, candidates, scores)
        if cold := self._score_cold_items(histories):
            scores = pad(scores, (0, self.features.n_items - scores.shape[1]))
            scores[:, cold[0]] = cold[1]
        return scores

    def _shortlists(self, histories: Histories) -> SparseMatrix:
        """Return the entries of `_score` that lie above all items outside the pool, in no order."""
        candidates, scores = self._rerank(histories)
        entries, ceiling = candidates.pool_entries(scores, self.features.n_items), candidates.ceiling(scores)
        entries = keep_entries(entries, entries.value > ceiling[entries.row])
        if not (cold := self._score_cold_items(histories)):
            return entries
        items, scores = cold
        warm = keep_entries(entries, self.retrieval.statistics["degree"][entries.column] > 0)
        row, position = (scores > ceiling[:, None]).nonzero(as_tuple=True)
        parts = ((warm.row, row), (warm.column, items[position]), (warm.value, scores[row, position]))
        row, item, score = map(torch.cat, parts)
        # New arrivals may all lie above the ceiling.
        return keep_highest(SparseMatrix(row, item, score, warm.shape), MAX_SHORTLIST * self.settings.candidates)

    def _rerank(self, histories: Histories) -> tuple[Candidates, Tensor]:
        """Return the candidates, and the (users, columns) scores of all items that they were chosen from."""
        candidates = self.retrieval.candidates(histories, self.settings.candidates)
        scores = candidates.merge(self.ranker.predict(candidates.features, candidates.is_unseen))
        if repeats := candidates.repeats:
            log_odds = repeats.features[..., 0]
            if self.repeat_ranker and self.retrieval.ranks_repeats:
                log_odds = self.repeat_ranker.predict(repeats.features, repeats.is_candidate)
            repeats.write_scores(scores, log_odds)
        return candidates, scores

    def _score_cold_items(self, histories: Histories) -> tuple[Tensor, Tensor] | None:
        """Return the (cold items,) indexes and their (users, cold items) scores, if there are any to score."""
        if not (self.cold_items and len(self.cold_items.items)):
            return None
        # The candidates' probabilities add up to 1, and in truth to their recall. The cold items' are raised alike.
        return self.cold_items.items, self.cold_items.score(histories) - math.log(self.candidate_recall)

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return score_pairs_from_histories(self, self.training_histories, users, items)

    def with_new_items(self, features: Features) -> Self:
        if not self.cold_items:
            raise ModelError(
                "This model was trained without any text, tags or attributes of items, so it cannot add new ones.\n"
                "Give its recipe an items table, set text.enabled=true, and train it again."
            )
        extended = copy.copy(self)
        extended.features, extended.cold_items = features, self.cold_items.with_new_items(features)
        extended.retrieval = replace(self.retrieval, content=extended.cold_items.model.content)
        return extended

    def save(self, folder: Path) -> None:
        retrieval, cold = self.retrieval, self.cold_items
        structure = {
            "holdout": asdict(retrieval.holdout),
            "base_models": retrieval.models.plan,
            "candidate_recall": self.candidate_recall,
            "content_model": cold and asdict(cold.model.settings),
        }
        write_json(folder / STRUCTURE, structure)
        parts = retrieval.models.state() | {"statistics": retrieval.statistics, "ranker": self.ranker.state_dict()}
        parts |= cold.state() if cold else {}
        parts |= {"repeat-ranker": self.repeat_ranker.state_dict()} if self.repeat_ranker else {}
        save_tensors(
            folder / WEIGHTS, {f"{part}/{name}": tensor for part in parts for name, tensor in parts[part].items()}
        )
        save_histories(folder, self.training_histories)

    def load(self, folder: Path, device: torch.device) -> None:
        structure, settings = read_json(folder / STRUCTURE), self.settings
        parts: dict[str, dict[str, Tensor]] = {}
        for path, tensor in load_tensors(folder / WEIGHTS).items():
            part, _, name = path.partition("/")
            parts.setdefault(part, {})[name] = tensor.to(device)
        holdout, self.candidate_recall = Holdout(**structure["holdout"]), structure["candidate_recall"]
        models = self._base_models(structure["base_models"], holdout)
        models.load_state(parts, device)
        self.cold_items, content = None, ItemContent.encode(self.features, {}, device)
        if structure["content_model"]:
            self.cold_items = ColdItemScorer.from_state(
                self.features, settings, structure["content_model"], holdout, parts
            )
            content = self.cold_items.model.content
        self.retrieval = (PoolRetrieval if self._has_pool else Retrieval)(
            holdout, models, parts["statistics"], content, "repeat-ranker" in parts
        )
        self.ranker = Ranker.from_state(parts["ranker"], settings.hidden, settings.layers)
        state = parts.get("repeat-ranker")
        self.repeat_ranker = RepeatRanker.from_state(state, settings.hidden, settings.layers) if state else None
        self.training_histories = load_histories(folder)

    def _fit_warm_items(
        self, histories: Histories, holdout: Holdout, content: ItemContent, context: FitContext
    ) -> dict[str, Any]:
        """Fit the base models and the ranker of the items that have events, and return the log."""
        settings, n_items = self.settings, self.features.n_items
        plan = plan_base_models(histories, holdout, settings.max_tokens)
        plan = plan_for_pool(plan) if self._has_pool else plan
        log.info("hybrid: the base models are %s, and train.holdout is %s", ", ".join(plan), holdout.kind)
        if self._has_pool:
            log.info("hybrid: %d candidates from a pool, in place of scoring the whole catalogue", settings.candidates)
        latest = (PoolRetrieval if self._has_pool else Retrieval)(
            holdout, self._base_models(plan, holdout), {}, content, has_repeats(histories, n_items)
        )
        parts: list[Examples] = []
        block_size = GROUP_USERS if self._has_pool else self.task.users_per_block(n_items)
        repeat_parts: deque[Examples] = deque(maxlen=math.ceil(MAX_REPEAT_QUERIES / block_size))
        # One event counts as found from the start, so that the recall is never 0.
        n_found = n_wanted = 1
        for number, fold in enumerate(holdout.folds(histories, settings.queries, affordable_folds(histories)), 1):
            # A tiny dataset can leave either side of a fold empty.
            if not (len(fold.known.items) and len(fold.following.items)):
                continue
            log.info("hybrid: fitting the base models on fold %d, to collect examples for the ranker", number)
            models = self._base_models(plan, holdout)
            models.fit_on_fold(fold, context)
            latest = replace(latest, models=models, statistics=self._count(fold.known, latest, context.device))
            is_warm = latest.statistics["degree"].cpu() > 0
            for queries in fold.queries:
                for block, targets in queries.blocks(block_size):
                    candidates = latest.candidates(block, settings.candidates)
                    examples = Examples.from_candidates(candidates, targets, n_items)
                    parts.append(examples.with_hits())
                    if candidates.repeats and latest.ranks_repeats:
                        repeat_parts.append(candidates.repeats.examples(targets, examples, n_items))
                    n_found += int(examples.relevance.count_nonzero())
                    n_wanted += int(is_warm[targets.items].sum())
        log.info("hybrid: fitting the base models on all training rows")
        self.retrieval, self.candidate_recall = self._fit_retrieval(latest, histories, context), n_found / n_wanted

        sample = self.retrieval.candidates(histories.select(torch.tensor([0])), 2)
        names = sample.feature_names
        self.ranker = Ranker(len(names), settings.hidden, settings.layers).to(context.device)
        n_queries = sum(len(part.users) for part in parts)
        losses = self.ranker.fit(Examples.concat(parts), settings.epochs) if n_queries else []
        log.info("hybrid: the ranker learned from %s histories, with %d features", f"{n_queries:,}", len(names))
        self.repeat_ranker, repeat_losses = None, []
        if sample.repeats:
            n_features = len(sample.repeats.feature_names)
            self.repeat_ranker = RepeatRanker(n_features, settings.hidden, settings.layers).to(context.device)
            repeat_losses = (
                self.repeat_ranker.fit(Examples.concat(list(repeat_parts)), settings.epochs) if repeat_parts else []
            )
        return {
            "retrieval": settings.retrieval,
            "holdout": holdout.kind,
            "base_models": list(plan),
            "features": names,
            "queries": n_queries,
            "ranker_losses": losses,
            "repeat_ranker_losses": repeat_losses,
        }

    def _choose_holdout(self, train: Interactions, valid: Interactions | None) -> Holdout:
        inferred = infer_holdout(train, valid, self.features)
        if self.settings.holdout == "auto" or self.settings.holdout == inferred.kind:
            return inferred
        if self.settings.holdout == "latest" and train.timestamp is None:
            raise ModelError(
                "train.holdout=latest needs times, and the dataset has none.\nChoose another, or leave it at auto."
            )
        return Holdout(self.settings.holdout)

    def _fit_retrieval(self, earlier: Retrieval, histories: Histories, context: FitContext) -> Retrieval:
        """Fit the first stage on more events than `earlier` was."""
        models = self._base_models(earlier.models.plan, earlier.holdout)
        models.fit_after(earlier.models, histories, context)
        return replace(earlier, models=models, statistics=self._count(histories, earlier, context.device))

    def _base_models(self, plan: Plan, holdout: Holdout) -> BaseModels:
        return BaseModels(self.features, plan, holdout.is_in_order, self._has_pool)

    def _count(self, histories: Histories, like: Retrieval, device: torch.device) -> dict[str, Tensor]:
        """Return the statistics that a first stage like this one needs."""
        rank = POOL_RANK if self._has_pool else BAND_EDGES[-1]
        statistics = count_statistics(histories, self.features.n_items, like.holdout.is_in_order, device, rank)
        return statistics | (count_repeats(histories, self.features.n_items) if like.has_repeats else {})
