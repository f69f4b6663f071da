"""The hybrid for lists: base models choose candidates, and a network that learned from held-out events orders them."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recmodels.data.dataset import Interactions
from recmodels.data.dataset_folder import ITEM_ATTRIBUTES, PROFILE_TAGS, USER_ATTRIBUTES
from recmodels.data.histories import Histories
from recmodels.data.model_folder import read_json, write_json
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.errors import ModelError
from recmodels.models.history_based import WEIGHTS, load_histories, save_histories, score_pairs_from_histories
from recmodels.models.hybrid.content import ContentVectors
from recmodels.models.hybrid.lists.base_models import BaseModels, Plan, affordable_folds, plan_base_models
from recmodels.models.hybrid.lists.holdout import Holdout, HoldoutKind, Queries, infer_holdout
from recmodels.models.hybrid.lists.ranker import Examples, Ranker
from recmodels.models.hybrid.lists.retrieval import Candidates, Retrieval
from recmodels.models.hybrid.lists.statistics import count_statistics
from recmodels.progress import log, track
from recmodels.recommender import LIST_TASKS, FitContext, Recommender
from recmodels.settings import Bounds, Choice, HiddenSize, LayerCount, Settings

STRUCTURE = "hybrid.json"
CONTENT_RANK = 128


class ListHybridSettings(Settings):
    """The settings of `hybrid` under the list tasks. `hidden`, `layers` and `epochs` are the ranker's."""

    candidates: Annotated[int, Bounds(2, 2000), Choice([50, 100, 150, 300])] = 150
    # How the ranker's training events are held out. `auto` does as the validation rows were.
    holdout: Literal["auto", HoldoutKind] = "auto"
    # The ranker learns from about this many histories, if the data has enough.
    queries: Annotated[int, Bounds(1, 10_000_000)] = 40_000
    hidden: Annotated[HiddenSize, Choice([32, 64, 128])] = 64
    layers: LayerCount = 2
    epochs: Annotated[int, Bounds(1, 100_000), Choice([2, 4, 8])] = 4
    # SASRec trains on at most about this many events. With 0, it is left out.
    max_tokens: Annotated[int, Bounds(0, 10**12)] = 25_000_000

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), USER_ATTRIBUTES, ITEM_ATTRIBUTES)

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), PROFILE_TAGS)


class ListHybrid(Recommender):
    """Reranks each history's best candidates. The other items follow them, in the order of the base models' blend."""

    tasks = LIST_TASKS
    settings_class = ListHybridSettings
    settings: ListHybridSettings
    plan: Plan
    retrieval: Retrieval
    ranker: Ranker
    # `score_pairs` is given only a user's index, and scores this history of theirs.
    training_histories: Histories

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> dict[str, Any]:
        self.training_histories = histories = train.histories(self.features)
        first = context.first_model
        if isinstance(first, ListHybrid):
            # The features mean the same on a few more rows, so a refit keeps the ranker.
            self.plan, self.ranker, earlier = first.plan, first.ranker, first.retrieval
            self.retrieval = self._fit_retrieval(earlier, histories, context)
            return {}

        holdout = self._choose_holdout(train, valid)
        self.plan = plan_base_models(histories, holdout, self.settings.max_tokens)
        log.info("hybrid: holdout %s; base models %s", holdout.kind, ", ".join(self.plan))
        content = normalize(ContentVectors.from_features(self.features, CONTENT_RANK, context.device).items)
        latest = Retrieval(holdout, BaseModels(self.features, self.plan, holdout.is_in_order), {}, content)
        parts: list[Examples] = []
        for fold in holdout.folds(histories, self.settings.queries, affordable_folds(histories)):
            # A tiny dataset can leave either side of a fold empty.
            if len(fold.known.items) and len(fold.following.items):
                models = BaseModels(self.features, self.plan, holdout.is_in_order)
                models.fit_on_fold(fold, context)
                latest = Retrieval(holdout, models, self._count(fold.known, holdout, context.device), content)
                parts += (part for queries in fold.queries for part in self._examples(latest, queries))
        self.retrieval = self._fit_retrieval(latest, histories, context)

        names = self.retrieval.candidates(histories.select(torch.tensor([0])), 2).feature_names
        self.ranker = Ranker(len(names), self.settings.hidden, self.settings.layers).to(context.device)
        n_queries = sum(len(part.users) for part in parts)
        losses = self.ranker.fit(Examples.concat(parts), self.settings.epochs) if n_queries else []
        log.info("hybrid: the ranker learned from %s histories, with %d features", f"{n_queries:,}", len(names))
        return {
            "holdout": holdout.kind,
            "base_models": list(self.plan),
            "features": names,
            "queries": n_queries,
            "ranker_losses": losses,
        }

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        candidates = self.retrieval.candidates(histories, self.settings.candidates)
        return _merge_scores(candidates, self.ranker(candidates.features, candidates.is_unseen))

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return score_pairs_from_histories(self, self.training_histories, users, items)

    def save(self, folder: Path) -> None:
        retrieval = self.retrieval
        structure = {"holdout": asdict(retrieval.holdout), "base_models": self.plan}
        write_json(folder / STRUCTURE, structure)
        parts = retrieval.models.state() | {
            "statistics": retrieval.statistics,
            "content": {"items": retrieval.content},
            "ranker": self.ranker.state_dict(),
        }
        save_tensors(
            folder / WEIGHTS, {f"{part}/{name}": tensor for part in parts for name, tensor in parts[part].items()}
        )
        save_histories(folder, self.training_histories)

    def load(self, folder: Path, device: torch.device) -> None:
        structure = read_json(folder / STRUCTURE)
        parts: dict[str, dict[str, Tensor]] = {}
        for path, tensor in load_tensors(folder / WEIGHTS).items():
            part, _, name = path.partition("/")
            parts.setdefault(part, {})[name] = tensor
        holdout, self.plan = Holdout(**structure["holdout"]), structure["base_models"]
        models = BaseModels(self.features, self.plan, holdout.is_in_order)
        models.load_state(parts, device)
        statistics = {name: tensor.to(device) for name, tensor in parts["statistics"].items()}
        self.retrieval = Retrieval(holdout, models, statistics, parts["content"]["items"].to(device))
        self.ranker = Ranker(len(parts["ranker"]["mean"]), self.settings.hidden, self.settings.layers)
        self.ranker.load_state_dict(parts["ranker"])
        self.ranker.to(device)
        self.training_histories = load_histories(folder)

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
        models = BaseModels(self.features, self.plan, earlier.holdout.is_in_order)
        models.fit_after(earlier.models, histories, context)
        return replace(earlier, models=models, statistics=self._count(histories, earlier.holdout, context.device))

    def _count(self, histories: Histories, holdout: Holdout, device: torch.device) -> dict[str, Tensor]:
        return count_statistics(histories, self.features.n_items, holdout.is_in_order, device)

    def _examples(self, retrieval: Retrieval, queries: Queries) -> list[Examples]:
        """Compute the candidates of the queries, block by block, and keep the queries that have a hit among them."""
        n_items, parts = self.features.n_items, []
        size = self.task.users_per_block(n_items)
        for start in track(range(0, len(queries.histories), size), "candidates", "blocks of users"):
            block = torch.arange(start, min(start + size, len(queries.histories)))
            histories, targets = queries.histories.select(block), queries.targets.select(block)
            candidates = retrieval.candidates(histories, self.settings.candidates)
            is_hit = targets.to_dense(n_items).gather(1, candidates.items.cpu()) & candidates.is_unseen.cpu()
            # Metrics count each user once, yet a user with more hits teaches more. The root lies between the two.
            relevance, kept = (is_hit / targets.lengths[:, None].sqrt()).to(candidates.features), is_hit.any(dim=1)
            columns = (candidates.features, candidates.is_unseen, relevance, histories.users)
            parts.append(Examples(*(column[kept] for column in columns)))
        return parts


def _merge_scores(candidates: Candidates, reranked: Tensor) -> Tensor:
    """Return (users, items) scores, in which the candidates have their (users, candidates) reranked ones."""
    blend, seen, is_unseen = candidates.blend, candidates.seen, candidates.is_unseen
    candidate_blend, descending = candidates.features[..., 0], reranked.sort(dim=1, descending=True).values
    last = (is_unseen.sum(dim=1, keepdim=True) - 1).clamp(min=0)
    scores = blend + (descending.gather(1, last) - candidate_blend.gather(1, last) - 1)
    scores.scatter_(1, candidates.items, reranked.where(is_unseen, scores.gather(1, candidates.items)))
    # The ranker has never met a seen item, so one takes the score at the rank that its blend has among the candidates.
    rank = ((candidate_blend[seen.row] > blend[seen.row, seen.column][:, None]) & is_unseen[seen.row]).sum(dim=1)
    is_high = rank <= last[seen.row, 0]
    scores[seen.row[is_high], seen.column[is_high]] = descending[seen.row[is_high], rank[is_high]]
    return scores
