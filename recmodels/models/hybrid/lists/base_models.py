"""The models whose scores choose the candidates, and which of them suit a dataset."""

import copy
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, cast

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.models.factorization.ials import Ials
from recmodels.models.history_based import HistoryRecommender, LinearRecommender
from recmodels.models.hybrid.lists.holdout import Fold, Holdout
from recmodels.models.hybrid.lists.statistics import decayed
from recmodels.models.hybrid.lists.user_knn import UserKnn
from recmodels.models.linear.chebycf import ChebyCf
from recmodels.models.linear.ease import Ease
from recmodels.models.linear.item_item import score_by_item_weights, score_by_neighbours
from recmodels.models.linear.item_knn import ItemKnn
from recmodels.models.sequential.linear_next import LinearNext
from recmodels.models.sequential.sasrec import SasRec
from recmodels.models.sequential.sasrec_settings import SasRecSettings
from recmodels.nn.interaction_matrix import recency_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.progress import log, track
from recmodels.recommender import FitContext, Recommender

# Inverting a matrix of this many items takes 2 GB.
MAX_DENSE_ITEMS = 15_000
# A model on those items alone is worth its time if they have at least this share of the events.
MIN_DENSE_COVERAGE = 0.8
# Above this many items, only the largest weights of each are kept, which loses little and makes the model small.
MAX_UNPRUNED_ITEMS, PRUNED_NEIGHBOURS = 4000, 500
# The models on the graph visit every event and item for each user that they score. An item costs as much as this
# many events. The limits are on the cost of one user, and of all.
GRAPH_COST_OF_ITEM, MAX_GRAPH_COST_OF_USER, MAX_GRAPH_COST = 10, 3_000_000, 5e10
# The random folds hold out a tenth each, so there can be no more than this.
MAX_FOLDS = 10
# SASRec catches up on the rows that were held out in this many epochs.
CATCH_UP_EPOCHS = 3
# decayed-ease learns what goes together this season. Its half-life is this share of the time that the events span.
HALF_LIFE = 1 / 8
# For a pool, iALS takes this many iterations and an item has this many neighbours.
POOL_ITERATIONS, POOL_NEIGHBOURS = 4, 50
# Counting the pairs of a history's items takes the square of its length, so for a pool only its latest events count.
MAX_PAIRED_EVENTS = 200

ITEM_TO_ITEM, ON_THE_GRAPH = ("item-knn", "ease", "decayed-ease", "linear-next"), ("chebycf", "user-knn")

CLASSES: dict[str, type[HistoryRecommender]] = {
    "ials": Ials,
    "broad-ials": Ials,
    "item-knn": ItemKnn,
    "ease": Ease,
    "decayed-ease": Ease,
    "chebycf": ChebyCf,
    "user-knn": UserKnn,
    "linear-next": LinearNext,
}
# The settings of each base model, by its name.
Plan = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Recency:
    """A view of a history in which each of the last `window` events counts `decay` times as much as the next."""

    decay: float
    window: int


# The item-to-item models score these views too, since they cost little and the ranker can then choose a horizon.
VIEWS = {
    "item-knn": {"recent": Recency(0.7, 20)},
    "ease": {"recent": Recency(0.95, 60)},
    "linear-next": {"latest": Recency(0.3, 5), "long": Recency(0.95, 60)},
}


def plan_base_models(histories: Histories, holdout: Holdout, sasrec_tokens: int) -> Plan:
    """Choose the models by the kind of holdout and by their counted cost, so that every machine chooses alike."""
    counts = torch.bincount(histories.items).sort(descending=True).values
    n_events, n_items = len(histories.items), int(counts.count_nonzero())
    affords_dense = int(counts[:MAX_DENSE_ITEMS].sum()) >= MIN_DENSE_COVERAGE * n_events
    dense = {"max_items": MAX_DENSE_ITEMS, "neighbours": PRUNED_NEIGHBOURS if n_items > MAX_UNPRUNED_ITEMS else 0}
    # Without shrinkage, the neighbours bring in rare items, which the other models pass over.
    plan: Plan = {"ials": {}, "item-knn": {"neighbours_of": "history", "similarity_shrinkage": 0.0}}
    # The next item depends little on a history as a set, so two models of that are enough there.
    if holdout.kind != "next":
        plan["broad-ials"] = {"dimension": 64, "unobserved_weight": 0.3, "regularization": 0.12}
        if affords_dense:
            plan["ease"] = dense
        graph_cost = n_events + GRAPH_COST_OF_ITEM * len(counts)
        if graph_cost <= min(MAX_GRAPH_COST_OF_USER, MAX_GRAPH_COST / len(histories)):
            # The low frequencies are features of their own.
            plan |= {"chebycf": {"low_pass_weight": 0.0, "low_pass_rank": 1, "degree_power": 0.35}, "user-knn": {}}
    if holdout.kind == "latest" and affords_dense and histories.timestamps is not None:
        plan["decayed-ease"] = dense
    if holdout.is_in_order and affords_dense:
        plan["linear-next"] = dense
    if holdout.kind == "next" and sasrec_tokens:
        plan["sasrec"] = {"max_tokens": sasrec_tokens}
    return plan


def plan_for_pool(plan: Plan) -> Plan:
    """Keep the models that can score some items without the others, and cut their cost to suit large data."""
    changes: Plan = {"ials": {"iterations": POOL_ITERATIONS}, "broad-ials": {"iterations": POOL_ITERATIONS}}
    changes |= {name: {"neighbours": POOL_NEIGHBOURS} for name in ITEM_TO_ITEM}
    return {name: settings | changes.get(name, {}) for name, settings in plan.items() if name not in ON_THE_GRAPH}


def affordable_folds(histories: Histories) -> int:
    """Return on how many folds the base models may be fitted. A matrix inversion costs the cube of its items."""
    n_items = min(len(histories.items.unique()), MAX_DENSE_ITEMS)
    return min(MAX_FOLDS, int(2 * (MAX_DENSE_ITEMS / n_items) ** 3))


class BaseModels:
    """The models of a plan, fitted on the same events."""

    def __init__(self, features: Features, plan: Plan, is_in_order: bool, is_for_pool: bool) -> None:
        self._features, self._is_in_order, self._is_for_pool = features, is_in_order, is_for_pool
        self.closed_form = {
            name: CLASSES[name](features, CLASSES[name].settings_class(**settings))
            for name, settings in plan.items()
            if name != "sasrec"
        }
        self.sasrec = SasRec(features, SasRecSettings(**plan["sasrec"])) if "sasrec" in plan else None
        # It has every setting, so that a stored hybrid does not change with a later release's defaults.
        self.plan: Plan = {name: asdict(model.settings) for name, model in self.closed_form.items()}
        self.plan |= {"sasrec": asdict(self.sasrec.settings)} if self.sasrec else {}

    def fit_on_fold(self, fold: Fold, context: FitContext) -> None:
        """Fit every model from the start. SASRec stops early on the events that come right after the known ones."""
        self._learn(fold.known, context.device)
        if self.sasrec:
            log.info("hybrid: training sasrec")
            self.sasrec.fit(_to_rows(fold.known), _to_rows(fold.following), context)

    def fit_after(self, earlier: "BaseModels", histories: Histories, context: FitContext) -> None:
        """Fit on more events than `earlier` was. SASRec would take long to train again, so it goes on from there."""
        self._learn(histories, context.device)
        if earlier.sasrec:
            self.sasrec = copy.deepcopy(earlier.sasrec)
            self.sasrec.continue_training(_to_rows(histories), CATCH_UP_EPOCHS, context)

    def score(self, histories: Histories) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and the (users, items) scores of each model, and of each view of the histories."""
        for name, model in self.closed_form.items():
            yield name, model.score_items(histories)
            for view_name, matrix in self._views(name, histories).items():
                yield view_name, score_by_item_weights(matrix, model.weights)
        if self.sasrec:
            yield "sasrec", self.sasrec.score_items(histories)

    def vectors_of(self, histories: Histories) -> dict[str, tuple[Tensor, Tensor]]:
        """Return the (users, width) and (items, width) factors of those of `score`'s scores that are dot products."""
        return {name: both for name, model in self.by_name.items() if (both := model.user_item_vectors(histories))}

    def neighbour_scores(self, histories: Histories) -> dict[str, SparseMatrix]:
        """Return those of `score`'s scores that come from weights between items, as coalesced matrices."""
        scores: dict[str, SparseMatrix] = {}
        for name in filter(self.closed_form.__contains__, ITEM_TO_ITEM):
            model = cast(LinearRecommender, self.closed_form[name])
            matrices = {name: model.history_matrix(histories)} | self._views(name, histories)
            scores |= {view: score_by_neighbours(matrix, model.weights) for view, matrix in matrices.items()}
        return scores

    @property
    def by_name(self) -> dict[str, Recommender]:
        """All the models."""
        return {**self.closed_form, **({"sasrec": self.sasrec} if self.sasrec else {})}

    def item_vectors(self) -> dict[str, Tensor]:
        """Return the (items, width) vectors of the models that have some."""
        vectors = {"ials": self.closed_form["ials"].weights["items"]}
        # SASRec's last column is the item's popularity.
        return vectors | ({"sasrec": self.sasrec.item_vectors()[:, :-1]} if self.sasrec else {})

    def state(self) -> dict[str, dict[str, Tensor]]:
        """Return the tensors of each model."""
        state = {name: model.weights for name, model in self.closed_form.items()}
        return state | ({"sasrec": self.sasrec.state_dict()} if self.sasrec else {})

    def load_state(self, state: dict[str, dict[str, Tensor]], device: torch.device) -> None:
        """Restore what `state` returned."""
        for name, model in self.closed_form.items():
            model.weights = {key: tensor.to(device) for key, tensor in state[name].items()}
        if self.sasrec:
            self.sasrec.load_state_dict(state["sasrec"])
            self.sasrec.to(device).eval()

    def _views(self, name: str, histories: Histories) -> dict[str, SparseMatrix]:
        """Return the further (users, items) matrices that a model scores, by the names of their scores."""
        n_items, device = self._features.n_items, self.closed_form[name].device
        return {
            f"{name}, {view_name}": recency_matrix(histories, n_items, view.decay, view.window, device)
            for view_name, view in (VIEWS.get(name, {}) if self._is_in_order else {}).items()
        }

    def _learn(self, histories: Histories, device: torch.device) -> None:
        for name, model in track(list(self.closed_form.items()), "base models", "models"):
            events = decayed(histories, HALF_LIFE) if name == "decayed-ease" else histories
            if self._is_for_pool and isinstance(model, ItemKnn | Ease):
                events = events.filter(events.steps_from_end < MAX_PAIRED_EVENTS)
            model.learn(events, device)


def _to_rows(histories: Histories) -> Interactions:
    ones = torch.ones_like(histories.items)
    weights = ones.float() if histories.weights is None else histories.weights
    return Interactions(ones.cumsum(0), histories.users[histories.rows], histories.items, weights, ones, ones == 0)
