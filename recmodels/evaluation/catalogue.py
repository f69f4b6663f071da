"""Recall and NDCG of the lists that a model makes from the whole catalogue."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.evaluation import metrics
from recmodels.evaluation.metrics import Array
from recmodels.recommender import Recommender
from recmodels.serving.ranking import score_blocks, top_k
from recmodels.settings import STANDARD_CUTOFFS

if TYPE_CHECKING:
    from recmodels.data.dataset import Dataset

# The name under which each split's metrics are reported.
CATALOGUE_PARTS = {"valid": "valid_catalogue", "test": "catalogue"}
# Where all users would cost too much, the sample has this many, or fewer if they would take more scores than this.
SAMPLE_USERS, MAX_SAMPLE_SCORES = 1000, 20_000_000
# Ranking that costs no more than training on this many rows takes seconds, and is done however short the training was.
MIN_BUDGET_ROWS = 2_000_000


def affordable_users(recommender: Recommender, epochs: int) -> int:
    """Return for how many users to rank the catalogue: all, if that costs less than the training did.

    The cost is counted and not timed, so that the same model gets the same metrics on any machine.
    """
    features = recommender.features
    passes = len(CATALOGUE_PARTS) if recommender.uses_histories else 1
    cost = passes * features.n_users * features.n_items * recommender.scoring_cost
    if cost <= max(epochs * features.n_train, MIN_BUDGET_ROWS):
        return features.n_users
    return min(SAMPLE_USERS, max(1, MAX_SAMPLE_SCORES // features.n_items))


class CatalogueEvaluator:
    """Measures how well models rank the relevant validation and test items among all items.

    Args:
        dataset: The dataset.
        max_users: The largest number of users that are measured in each split.
        seed: The seed of their sample.
        cutoffs: The lengths at which the lists are measured.
    """

    def __init__(self, dataset: Dataset, max_users: int, seed: int, cutoffs: Sequence[int] = STANDARD_CUTOFFS) -> None:
        # One order serves both splits, so that their samples overlap and most users are scored only once.
        order = torch.from_numpy(np.random.default_rng(seed).permutation(dataset.features.n_users))
        splits = [_HeldOutItems(dataset, name, order, max_users, cutoffs) for name in dataset.held_out_splits]
        self._splits = [split for split in splits if split.is_measured.any()]

    def measure(self, recommender: Recommender, names: Collection[str]) -> dict[str, dict[str, float]]:
        """Return each named split's mean metrics, its `users`, and `all_users` who have an item to find in it."""
        splits = [split for split in self._splits if split.name in names]
        if not splits:
            return {}
        # A model that reads no history gives a user the same scores in both splits.
        groups = [[split] for split in splits] if recommender.uses_histories else [splits]
        totals: dict[str, dict[str, float]] = {split.name: {} for split in splits}
        for group in groups:
            users = torch.stack([split.is_measured for split in group]).any(dim=0).nonzero().flatten()
            for block, scores in score_blocks(recommender, group[0].histories, users, "ranking the catalogue"):
                for split in group:
                    for name, total in split.sum_metrics(block, scores).items():
                        totals[split.name][name] = totals[split.name].get(name, 0.0) + total
        parts = {}
        for split in splits:
            count = int(split.is_measured.sum())
            means = {name: total / count for name, total in totals[split.name].items()}
            parts[CATALOGUE_PARTS[split.name]] = {"users": count, "all_users": split.all_users, **means}
        return parts


class _HeldOutItems:
    """The items that each user should be shown in one split. Those of the earlier splits are left out of the lists."""

    def __init__(self, dataset: Dataset, name: str, order: Tensor, max_users: int, cutoffs: Sequence[int]) -> None:
        features, rows, n_items = dataset.features, dataset.splits[name], dataset.features.n_items
        self.name, self.histories, self._cutoffs = name, dataset.histories(dataset.splits_before(name)), cutoffs
        known = self.histories.users.repeat_interleave(self.histories.lengths) * n_items + self.histories.items
        relevant = (rows.user * n_items + rows.item)[features.task.is_relevant(rows.target, features)].unique()
        relevant = relevant[~torch.isin(relevant, known)]
        self._relevant = Histories.from_pairs(relevant // n_items, relevant % n_items, features.n_users)
        candidates = order[self._relevant.lengths[order] > 0]
        self.all_users = len(candidates)
        # A (users,) mask of the sample.
        self.is_measured = torch.zeros(features.n_users, dtype=torch.bool).index_fill(0, candidates[:max_users], True)

    def sum_metrics(self, users: Tensor, scores: Tensor) -> dict[str, float]:
        """Sum each metric over those of the (block,) users who are in the sample, from their (block, items) scores."""
        is_measured = self.is_measured[users]
        if not is_measured.any():
            return {}
        columns = self._judged_lists(users[is_measured], scores[is_measured])
        return {
            f"{name}@{k}": float(metric(*columns, k).values.sum())
            for name, metric in (("recall", metrics.recall), ("ndcg", metrics.ndcg))
            for k in self._cutoffs
        }

    def _judged_lists(self, users: Tensor, scores: Tensor) -> tuple[Array, Array, Array]:
        """Return the row, relevance and score of each listed item, and then of each relevant item that was missed."""
        n_items = scores.shape[1]
        # Tied items share their ranks in the metrics, so all that tie with a list's last item are needed.
        ranking = top_k(scores, max(self._cutoffs), self.histories.select(users), with_ties=True)
        is_relevant = self._relevant.select(users).to_dense(n_items)
        is_hit = is_relevant[ranking.row, ranking.item]
        is_relevant[ranking.row, ranking.item] = False
        missed = is_relevant.nonzero()[:, 0]
        return (
            torch.cat([ranking.row, missed]).numpy(),
            torch.cat([is_hit, torch.ones_like(missed, dtype=torch.bool)]).numpy(),
            torch.cat([ranking.score, torch.full((len(missed),), -torch.inf)]).numpy(),
        )
