"""Metrics for each user, from (rows,) arrays and in float64.

Tied scores share their ranks, so the order of the rows never matters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class PerUser:
    """A metric's value for each distinct user, in order of their indexes. It is NaN where it is not defined."""

    values: Array

    @property
    def users(self) -> int:
        return len(self.values) - self.skipped

    @property
    def skipped(self) -> int:
        return int(np.isnan(self.values).sum())

    @property
    def mean(self) -> float:
        return float(np.nanmean(self.values)) if self.users else float("nan")


@dataclass(frozen=True)
class Metric:
    """A metric of held-out rows."""

    # It takes the (rows,) users, targets and predictions.
    per_user: Callable[[Array, Array, Array], PerUser]
    higher_is_better: bool
    # Otherwise it is computed over all rows at once.
    is_mean_over_users: bool = False

    def overall(self, users: Array, targets: Array, predictions: Array) -> float:
        """Compute the one value that is reported for these rows."""
        groups = users if self.is_mean_over_users else np.zeros(len(users), np.int64)
        return self.per_user(groups, targets, predictions).mean


def logloss(users: ArrayLike, labels: ArrayLike, probabilities: ArrayLike) -> PerUser:
    """Compute the mean negative log-likelihood of the labels."""
    tiny = np.finfo(np.float64).eps
    clipped = np.clip(np.asarray(probabilities, np.float64), tiny, 1 - tiny)
    return PerUser(_mean_by_user(users, -np.log(np.where(labels, clipped, 1 - clipped))))


def rmse(users: ArrayLike, ratings: ArrayLike, predictions: ArrayLike) -> PerUser:
    """Compute the root mean squared error."""
    return PerUser(np.sqrt(_mean_by_user(users, np.subtract(predictions, ratings, dtype=np.float64) ** 2)))


def mae(users: ArrayLike, ratings: ArrayLike, predictions: ArrayLike) -> PerUser:
    """Compute the mean absolute error."""
    return PerUser(_mean_by_user(users, np.abs(np.subtract(predictions, ratings, dtype=np.float64))))


def auc(users: ArrayLike, labels: ArrayLike, scores: ArrayLike) -> PerUser:
    """Compute the area under the ROC curve. A user with only one class is skipped."""
    ranking = _Ranking(users, labels, scores)
    positives = ranking.sum_by_user(ranking.gains)
    negatives = ranking.sum_by_user(1 - ranking.gains)
    rows_above = ranking.sum_by_user(ranking.mean_over_ties(ranking.gains) * ranking.positions)
    negatives_above = rows_above - positives * (positives - 1) / 2
    return _ratio(positives * negatives - negatives_above, positives * negatives)


def ndcg(users: ArrayLike, gains: ArrayLike, scores: ArrayLike, k: int) -> PerUser:
    """Compute NDCG at k over each user's own rows. A user without any gain is skipped."""

    def dcg(ranking: _Ranking) -> Array:
        discounts = (ranking.positions < k) / np.log2(ranking.positions + 2)
        return ranking.sum_by_user(ranking.mean_over_ties(ranking.gains) * discounts)

    return _ratio(dcg(_Ranking(users, gains, scores)), dcg(_Ranking(users, gains, gains)))


def rating_ndcg(users: ArrayLike, ratings: ArrayLike, scores: ArrayLike, k: int) -> PerUser:
    """Compute NDCG at k with ratings as the gains. A scale that goes below zero is shifted to start at zero."""
    gains = np.asarray(ratings, np.float64)
    gains = gains - min(gains.min(), 0)
    # If no row has any gain, then every order is ideal, as it is for any other equal ratings.
    return ndcg(users, gains if gains.any() else gains + 1, scores, k)


def recall(users: ArrayLike, labels: ArrayLike, scores: ArrayLike, k: int) -> PerUser:
    """Compute the share of a user's positives that are among the first k."""
    ranking = _Ranking(users, labels, scores)
    found = ranking.mean_over_ties(ranking.gains) * (ranking.positions < k)
    return _ratio(ranking.sum_by_user(found), ranking.sum_by_user(ranking.gains))


class _Ranking:
    """The rows sorted by user, and within a user from the highest score down."""

    def __init__(self, users: ArrayLike, gains: ArrayLike, scores: ArrayLike) -> None:
        users, scores = np.asarray(users), np.asarray(scores, np.float64)
        order = np.lexsort((-scores, users))
        users, scores = users[order], scores[order]
        new_user = np.r_[True, users[1:] != users[:-1]]
        self._user = np.cumsum(new_user) - 1
        self._tie = np.cumsum(new_user | np.r_[True, scores[1:] != scores[:-1]]) - 1
        self.gains = np.asarray(gains, np.float64)[order]
        self.positions = np.arange(len(order)) - np.flatnonzero(new_user)[self._user]

    def sum_by_user(self, values: Array) -> Array:
        return np.bincount(self._user, values)

    def mean_over_ties(self, values: Array) -> Array:
        means = np.bincount(self._tie, values) / np.bincount(self._tie)
        return np.asarray(means[self._tie])


def _mean_by_user(users: ArrayLike, values: Array) -> Array:
    _, user, counts = np.unique(users, return_inverse=True, return_counts=True)
    return np.asarray(np.bincount(user, values) / counts)


def _ratio(reached: Array, possible: Array) -> PerUser:
    return PerUser(np.divide(reached, possible, out=np.full(len(possible), np.nan), where=possible > 0))
