"""Paired comparisons of two models, on the same held-out rows, users and histories."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from recmodels.data.dataset import Dataset, Interactions
from recmodels.evaluation.lists import HeldOutLists, sample_for_early_stopping
from recmodels.evaluation.metrics import Array
from recmodels.evaluation.significance import paired_test
from recmodels.recommender import Recommender
from recmodels.serving.ranking import predict_pairs

TOP = 10
NDCG, RECALL = f"ndcg@{TOP}", f"recall@{TOP}"
# With fewer users, so many of whom have no hit, a t-test means little.
MIN_USERS = 20
# A model is worse only by more than the tolerance, which is a share of the other's metric. A broken model has a small
# part of a sound one's NDCG, but a loss that is only some percent higher.
NDCG_TOLERANCE, LOSS_TOLERANCE = 0.05, 0.01
# A comparison tells too little if it cannot rule out that the model is worse by this share.
NDCG_RESOLUTION, LOSS_RESOLUTION = 0.5, 0.1

Verdict = Literal["better", "not worse", "worse", "too small to tell"]


@dataclass(frozen=True)
class Contender:
    """A fitted model, with (users,) and (items,) masks of the dataset's users and items that it has learned rows of."""

    model: Recommender
    has_user: Tensor
    has_item: Tensor


@dataclass(frozen=True)
class Period:
    """The held-out rows that two models are to predict, and the rows that make up the users' histories."""

    known: Interactions
    wanted: Interactions


@dataclass(frozen=True)
class Comparison:
    """The means of a metric over the same users, and the 95% interval of `model` minus `other`."""

    against: str
    metric: str
    users: int
    verdict: Verdict
    model: float | None = None
    other: float | None = None
    low: float | None = None
    high: float | None = None


class Comparer:
    """Measures models on parts of a dataset's held-out rows, user by user.

    Models that are trained to pick items out of the catalogue are measured by its NDCG. Those of ratings and of logged
    labels are measured by their loss, since their lists say little of them.

    Args:
        dataset: The dataset.
        tolerance: The share of the other model's metric by which a model may be worse. None takes the default.
    """

    def __init__(self, dataset: Dataset, tolerance: float | None) -> None:
        self._features, task = dataset.features, dataset.features.task
        held_out = Interactions.concat(dataset.splits[name] for name in dataset.held_out_splits)
        self.ranks_catalogue = task.has_only_positives or bool(held_out.sampled.any())
        self.train, self.held_out = (self._usable(rows) for rows in (dataset.splits["train"], held_out))
        self.metric, default_tolerance, self._resolution = (
            (NDCG, NDCG_TOLERANCE, NDCG_RESOLUTION)
            if self.ranks_catalogue
            else (task.stopping_metric, LOSS_TOLERANCE, LOSS_RESOLUTION)
        )
        self._tolerance = default_tolerance if tolerance is None else tolerance

    def contender(self, model: Recommender, learned: Interactions) -> Contender:
        """Pair a model with the rows that it has learned, in which an index of -1 is one that the dataset lacks."""
        sides = ((learned.user, self._features.n_users), (learned.item, self._features.n_items))
        return Contender(model, *(torch.bincount(index[index >= 0], minlength=size) > 0 for index, size in sides))

    def period(self, is_wanted: Tensor, one: Contender, other: Contender) -> Period:
        """Return those of the held-out rows in a mask that both models can predict. The rest join the histories."""
        rows = self.held_out
        if not self.ranks_catalogue:
            is_warm = (one.has_user & other.has_user)[rows.user] & (one.has_item & other.has_item)[rows.item]
            return Period(self.train, rows.select(is_wanted & is_warm))
        # Without a history no model has more to go on than popularity, so a new user's first row becomes one.
        has_history = torch.isin(rows.user, torch.cat([self.train.user, rows.user[~is_wanted]]))
        first_row = rows.row_id.new_zeros(self._features.n_users)
        first_row.scatter_reduce_(0, rows.user, rows.row_id, "amin", include_self=False)
        is_wanted = is_wanted & (has_history | (rows.row_id != first_row[rows.user]))
        known, wanted = Interactions.concat([self.train, rows.select(~is_wanted)]), rows.select(is_wanted)
        for contender in (one, other):
            if not contender.model.scores_unknown_users:
                wanted = wanted.select(contender.has_user[wanted.user])
        return Period(known, wanted.select(sample_for_early_stopping(wanted, one.model)[wanted.user]))

    def measure(self, model: Recommender, period: Period) -> dict[str, Array]:
        """Return the (users,) values of each metric, and for lists under "items" how many each user has to find."""
        features, rows = self._features, period.wanted
        nothing = dict.fromkeys((self.metric, RECALL, "items"), np.zeros(0))
        if not len(rows):
            return nothing
        if not self.ranks_catalogue:
            predictions = predict_pairs(model, rows.user, rows.item)
            losses = features.task.metrics[self.metric].per_user(rows.user.numpy(), rows.target.numpy(), predictions)
            return {self.metric: losses.values}
        lists = HeldOutLists(period.known.histories(features), rows.histories(features), features, [TOP])
        if not len(lists.users):
            return nothing
        lists.rank(model)
        return lists.accuracy() | {"items": lists.held_out.lengths[lists.users].numpy()}

    def compare(self, against: str, own: dict[str, Array], other: dict[str, Array]) -> Comparison:
        """Judge a model by a paired t-test of what `measure` gave for it and for another."""
        values, baseline = own[self.metric], other[self.metric]
        if len(values) < MIN_USERS:
            return Comparison(against, self.metric, len(values), "too small to tell")
        test, level = paired_test(values, baseline), float(baseline.mean())
        least_lead, most_lead = (test["low"], test["high"]) if self.ranks_catalogue else (-test["high"], -test["low"])
        verdict: Verdict = "not worse"
        if most_lead < -self._tolerance * level:
            verdict = "worse"
        elif least_lead > 0:
            verdict = "better"
        elif least_lead <= -max(self._resolution, self._tolerance) * level:
            verdict = "too small to tell"
        mean = float(values.mean())
        return Comparison(against, self.metric, len(values), verdict, mean, level, test["low"], test["high"])

    def _usable(self, rows: Interactions) -> Interactions:
        return rows.select(self._features.task.is_interaction(rows.target)) if self.ranks_catalogue else rows
