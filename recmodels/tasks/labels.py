"""The task `labels`: predicting the probability that a pair is labelled 1."""

from __future__ import annotations

from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.errors import ModelError
from recmodels.evaluation.metrics import Metric, auc, logloss, ndcg
from recmodels.tasks.losses import LOG_LOSS
from recmodels.tasks.task import Task

if TYPE_CHECKING:
    from recmodels.data.dataset import Features, ItemTotals


class LabelsTask(Task):
    """Scores are logits."""

    name = "labels"
    target_column = "label"
    target_dtype = torch.int8
    loss = LOG_LOSS
    metrics = MappingProxyType(
        {
            "auc": Metric(auc, higher_is_better=True),
            "logloss": Metric(logloss, higher_is_better=False),
            "ndcg@5": Metric(partial(ndcg, k=5), higher_is_better=True, is_mean_over_users=True),
            "ndcg@10": Metric(partial(ndcg, k=10), higher_is_better=True, is_mean_over_users=True),
        }
    )
    stopping_metric = "logloss"
    headline_metric = "auc"
    metrics_by_user = ("auc",)

    def check_targets(self, targets: Tensor, split: str) -> None:
        if targets.min() == targets.max():
            raise ModelError(
                f"The dataset's {split} rows all have label {int(targets[0])}.\n"
                "Prepare it with a larger negatives.per_positive, or with more items to draw from."
            )

    def is_interaction(self, targets: Tensor) -> Tensor:
        return targets > 0

    def is_relevant(self, targets: Tensor, features: Features) -> Tensor:
        return targets > 0

    def to_predictions(self, scores: Tensor, features: Features) -> Tensor:
        return scores.sigmoid()

    def popularity_scores(self, train: ItemTotals, features: Features) -> Tensor:
        positives = train.targets
        # Negatives are drawn uniformly, so an item's odds are its positives against an equal share of all negatives.
        negatives = (train.rows.sum() - positives.sum()) / features.n_items
        return torch.log((positives + 1) / (negatives + 1))
