"""The papers' metrics, in float64. Tied scores share their ranks, so the order of the rows never matters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class PerUser:
    """A mean over the users for whom the metric is defined."""

    mean: float
    users: int
    skipped: int


def label_metrics(users: Array, labels: Array, probabilities: Array) -> dict[str, float]:
    return {
        "auc": auc(labels, probabilities),
        "logloss": logloss(labels, probabilities),
        "ndcg@5": ndcg(users, labels, probabilities, 5).mean,
        "ndcg@10": ndcg(users, labels, probabilities, 10).mean,
    }


def rating_metrics(users: Array, ratings: Array, predictions: Array) -> dict[str, float]:
    errors = np.asarray(predictions, np.float64) - ratings
    return {
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "mae": float(np.mean(np.abs(errors))),
        "ndcg@10": ndcg(users, ratings, predictions, 10).mean,
    }


def logloss(labels: ArrayLike, probabilities: ArrayLike) -> float:
    tiny = np.finfo(np.float64).eps
    clipped = np.clip(np.asarray(probabilities, np.float64), tiny, 1 - tiny)
    return float(-np.mean(np.log(np.where(labels, clipped, 1 - clipped))))


def auc(labels: ArrayLike, scores: ArrayLike) -> float:
    return user_auc(np.zeros(np.shape(labels), np.int64), labels, scores).mean


def user_auc(users: ArrayLike, labels: ArrayLike, scores: ArrayLike) -> PerUser:
    """A user with only one class is skipped."""
    ranking = _Ranking(users, labels, scores)
    positives = ranking.sum_by_user(ranking.gains)
    negatives = ranking.sum_by_user(1 - ranking.gains)
    rows_above = ranking.sum_by_user(ranking.shared_among_ties(ranking.gains) * ranking.positions)
    negatives_above = rows_above - positives * (positives - 1) / 2
    return _mean_ratio(positives * negatives - negatives_above, positives * negatives)


def ndcg(users: ArrayLike, gains: ArrayLike, scores: ArrayLike, k: int) -> PerUser:
    """Over each user's own rows, with the label or rating as the gain. A user with no gain is skipped."""

    def dcg(ranking: _Ranking) -> Array:
        discounts = (ranking.positions < k) / np.log2(ranking.positions + 2)
        return ranking.sum_by_user(ranking.shared_among_ties(ranking.gains) * discounts)

    return _mean_ratio(dcg(_Ranking(users, gains, scores)), dcg(_Ranking(users, gains, gains)))


class _Ranking:
    """The rows by user, and within a user from the highest score down."""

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

    def shared_among_ties(self, values: Array) -> Array:
        means = np.bincount(self._tie, values) / np.bincount(self._tie)
        return np.asarray(means[self._tie])


def _mean_ratio(reached: Array, possible: Array) -> PerUser:
    defined = possible > 0
    mean = float(np.mean(reached[defined] / possible[defined])) if defined.any() else float("nan")
    return PerUser(mean, int(defined.sum()), int((~defined).sum()))
