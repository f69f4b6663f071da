"""Recall and NDCG of the lists that a model makes from the whole catalogue."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from recmodels.data.dataset import Dataset
from recmodels.data.histories import Histories
from recmodels.evaluation import metrics
from recmodels.evaluation.metrics import Array
from recmodels.recommender import Recommender
from recmodels.serving.ranking import Ranking, rank_catalogue

CUTOFFS = (10, 20)
# A large catalogue is ranked for fewer users, or that would take far longer than training.
MAX_CATALOGUE_SCORES = 20_000_000


class CatalogueEvaluator:
    """Measures how well models rank the relevant items of one split for a sample of users.

    Args:
        dataset: The dataset.
        split: The split whose relevant items are looked for.
        earlier_splits: The splits that make up the histories. Their items are left out of the lists.
        max_users: The largest number of users in the sample.
        seed: The seed of the sample.
    """

    def __init__(self, dataset: Dataset, split: str, earlier_splits: Sequence[str], max_users: int, seed: int) -> None:
        features, rows = dataset.features, dataset.splits[split]
        self._n_items = n_items = features.n_items
        self._histories = histories = dataset.histories(earlier_splits)
        known = histories.users.repeat_interleave(histories.lengths) * n_items + histories.items
        relevant = (rows.user * n_items + rows.item)[features.task.is_relevant(rows.target, features)].unique()
        relevant = relevant[~torch.isin(relevant, known)]
        self._relevant = Histories.from_pairs(relevant // n_items, relevant % n_items, features.n_users)

        candidates = self._relevant.lengths.nonzero().flatten().numpy()
        count = min(max_users, len(candidates), max(1, MAX_CATALOGUE_SCORES // n_items))
        self._users = torch.tensor(np.random.default_rng(seed).choice(candidates, count, replace=False))

    def measure(self, recommender: Recommender) -> dict[str, float]:
        """Return the number of users and each metric's mean over them, or nothing if the sample is empty."""
        if not len(self._users):
            return {}
        label, values = "ranking the catalogue", dict[str, list[Array]]()
        # Tied items share their ranks in the metrics, so all that tie with a list's last item are needed.
        for users, ranking in rank_catalogue(
            recommender, self._histories, self._histories, self._users, max(CUTOFFS), label, with_ties=True
        ):
            columns = self._judged_lists(users, ranking)
            for name, metric in (("recall", metrics.recall), ("ndcg", metrics.ndcg)):
                for k in CUTOFFS:
                    values.setdefault(f"{name}@{k}", []).append(metric(*columns, k).values)
        means = {name: float(np.concatenate(blocks).mean()) for name, blocks in values.items()}
        return {"users": len(self._users), **means}

    def _judged_lists(self, users: Tensor, ranking: Ranking) -> tuple[Array, Array, Array]:
        """Return the row, relevance and score of each listed item, and then of each relevant item that was missed."""
        is_relevant = self._relevant.select(users).to_dense(self._n_items)
        is_hit = is_relevant[ranking.row, ranking.item]
        is_relevant[ranking.row, ranking.item] = False
        missed = is_relevant.nonzero()[:, 0]
        return (
            torch.cat([ranking.row, missed]).numpy(),
            torch.cat([is_hit, torch.ones_like(missed, dtype=torch.bool)]).numpy(),
            torch.cat([ranking.score, torch.full((len(missed),), -torch.inf)]).numpy(),
        )
