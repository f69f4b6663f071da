"""The tasks `ranking` and `next-item`: listing a user's best items of the whole catalogue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from recmodels.evaluation.list_evaluator import ListEvaluator
from recmodels.evaluation.list_metrics import LIST_METRICS
from recmodels.evaluation.lists import HeldOutLists, measure_lists, sample_for_early_stopping
from recmodels.settings import cutoffs_in
from recmodels.tasks.losses import LOG_LOSS
from recmodels.tasks.task import Task

if TYPE_CHECKING:
    from recmodels.data.dataset import Features, Interactions, ItemTotals
    from recmodels.models.neural import NeuralRecommender
    from recmodels.recommender import Recommender


class RankingTask(Task):
    """Every row is a positive, whose target is its weight. Only the order of a user's scores matters."""

    name = "ranking"
    target_column = "weight"
    target_dtype = torch.float32
    # Only its curvature matters here. BPR is the log loss of a difference, and a softmax has at most that curvature.
    loss = LOG_LOSS
    has_only_positives = True
    stopping_metric = "ndcg@10"
    headline_metric = "ndcg@10"
    evaluator = ListEvaluator
    learns_all_given_rows = True

    def training_loss(
        self, model: NeuralRecommender, rows: Interactions, batch: Tensor
    ) -> tuple[Tensor, Tensor | float]:
        return model.list_loss(rows.user[batch], rows.item[batch], self.event_weights(rows.target[batch]))

    def validate(self, recommender: Recommender, train: Interactions, valid: Interactions) -> dict[str, float]:
        is_sampled = sample_for_early_stopping(valid, recommender)
        known, wanted = (rows.select(is_sampled[rows.user]).histories(recommender.features) for rows in (train, valid))
        return measure_lists(recommender, known, wanted)

    def describe_validation(self, recommender: Recommender, valid: Interactions) -> str:
        users, all_users = int(sample_for_early_stopping(valid, recommender).sum()), len(valid.targets().user.unique())
        return f"After each epoch, all items are ranked for {users:,} of the {all_users:,} users."

    def measure_trial(self, recommender: Recommender, train: Interactions, valid: Interactions) -> dict[str, float]:
        features, cutoffs = recommender.features, cutoffs_in(recommender.settings.cutoffs)
        lists = HeldOutLists(train.histories(features), valid.histories(features), features, cutoffs)
        lists.rank(recommender)
        return lists.summarise(lists.metrics_by_user())

    def users_per_block(self, n_items: int) -> int:
        # Each call of a model has an overhead, so a block has 128 users if they fit in 16M scores. Otherwise 4M scores
        # are better, since the allocator reuses memory of that size where it would map a larger block anew.
        return max(1, min(max((1 << 22) // n_items, 128), (1 << 24) // n_items, 2048))

    def metric_names(self, cutoffs: Sequence[int]) -> list[str]:
        return [f"{name}@{k}" for name in LIST_METRICS for k in cutoffs]

    def higher_is_better(self, metric: str) -> bool:
        return LIST_METRICS[metric.partition("@")[0]]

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

    def popularity_scores(self, train: ItemTotals, features: Features) -> Tensor:
        return train.targets


class NextItemTask(RankingTask):
    """The same as `ranking`, except that a user's rows are in order, and the item that comes next is wanted."""

    name = "next-item"
    has_order = True
