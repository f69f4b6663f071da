"""The task `ratings`: predicting the rating that a user gives an item."""

from __future__ import annotations

from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.evaluation.metrics import Metric, mae, rating_ndcg, rmse
from recmodels.tasks.losses import SQUARED_ERROR
from recmodels.tasks.task import Task

if TYPE_CHECKING:
    from recmodels.data.dataset import Features, ItemTotals

# In the baseline, an item's mean rating is pulled towards the global mean as if by this many further ratings.
PRIOR_RATINGS = 5.0


class RatingsTask(Task):
    """Scores are ratings, which are clamped to the range of the training rows when they are shown."""

    name = "ratings"
    target_column = "rating"
    target_dtype = torch.float32
    loss = SQUARED_ERROR
    metrics = MappingProxyType(
        {
            "rmse": Metric(rmse, higher_is_better=False),
            "mae": Metric(mae, higher_is_better=False),
            "ndcg@10": Metric(partial(rating_ndcg, k=10), higher_is_better=True, is_mean_over_users=True),
        }
    )
    stopping_metric = "rmse"
    headline_metric = "rmse"

    def check_targets(self, targets: Tensor, split: str) -> None:
        """Any finite ratings will do, and the audit has checked that they are finite."""

    def is_interaction(self, targets: Tensor) -> Tensor:
        return torch.ones_like(targets, dtype=torch.bool)

    def is_relevant(self, targets: Tensor, features: Features) -> Tensor:
        return targets > features.target_mean

    def to_predictions(self, scores: Tensor, features: Features) -> Tensor:
        return scores.clamp(features.target_min, features.target_max)

    def score_offset(self, features: Features) -> float:
        return features.target_mean

    def score_unit(self, features: Features) -> float:
        return features.target_unit

    def score_scale(self, targets: Tensor) -> float:
        return float(targets.std(correction=0).clamp(min=1e-6))

    def default_score(self, features: Features, rating: float | None, stars: float) -> float:
        if rating is not None:
            return rating
        # Five stars are the highest rating. The mean is a limit for scales with a long tail, such as play counts.
        return min(features.target_max - (5 - stars) * features.target_unit, features.target_mean)

    def popularity_scores(self, train: ItemTotals, features: Features) -> Tensor:
        return (train.targets + PRIOR_RATINGS * features.target_mean) / (train.rows + PRIOR_RATINGS)
