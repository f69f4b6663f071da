"""The tasks `ranking` and `next-item`: listing a user's best items of the whole catalogue."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.evaluation.lists import measure_lists
from recmodels.tasks.losses import LOG_LOSS
from recmodels.tasks.task import Task

if TYPE_CHECKING:
    from collections.abc import Mapping

    from recmodels.data.dataset import Features, Interactions
    from recmodels.recommender import Recommender


class RankingTask(Task):
    """Every row is a positive, whose target is its weight. Only the order of a user's scores matters."""

    name = "ranking"
    target_column = "weight"
    target_dtype = torch.float32
    loss = LOG_LOSS
    stopping_metric = "ndcg@10"
    headline_metric = "ndcg@10"

    def validate(self, recommender: Recommender, train: Interactions, valid: Interactions) -> dict[str, float]:
        features = recommender.features
        return measure_lists(recommender, train.histories(features), valid.histories(features))

    def objective(self, metrics: Mapping[str, float]) -> float:
        return -metrics[self.stopping_metric]

    def event_weights(self, targets: Tensor) -> Tensor | None:
        return targets if (targets != 1).any() else None

    def check_targets(self, targets: Tensor, split: str) -> None:
        """Any positive weights will do, and the audit has checked that they are positive."""

    def is_interaction(self, targets: Tensor) -> Tensor:
        return torch.ones_like(targets, dtype=torch.bool)

    def is_relevant(self, targets: Tensor, features: Features) -> Tensor:
        return torch.ones_like(targets, dtype=torch.bool)

    def to_predictions(self, scores: Tensor, features: Features) -> Tensor:
        return scores

    def score_offset(self, features: Features) -> float:
        return 0.0

    def score_unit(self, features: Features) -> float:
        return 1.0

    def score_scale(self, targets: Tensor) -> float:
        return 1.0

    def default_score(self, features: Features, rating: float | None, stars: float) -> float:
        return 0.0

    def popularity_scores(self, train: Interactions, features: Features) -> Tensor:
        return torch.bincount(train.item, train.target.double(), features.n_items)


class NextItemTask(RankingTask):
    """The same as `ranking`, except that a user's rows are in order, and the item that comes next is wanted."""

    name = "next-item"
