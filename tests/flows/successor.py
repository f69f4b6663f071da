"""A small next-item model that reads histories, and records what it has learned and been given."""

from typing import Annotated

import torch

from recmodels.models.history_based import HistoryRecommender
from recmodels.settings import Choice, Settings


class SuccessorSettings(Settings):
    popularity: Annotated[float, Choice([0.0, 100.0])] = 0.0


class Successor(HistoryRecommender):
    """Scores an item by how often it has followed the history's last item."""

    settings_class = SuccessorSettings
    last_given = None

    def fit(self, train, valid, context):
        super().fit(train, valid, context)
        first_rows = context.first_model and len(context.first_model.training_histories.items)
        return {
            "rows": len(train),
            "has_valid": valid is not None,
            "first": [context.first_fit is not None, first_rows],
        }

    def learn(self, histories, device):
        n_items, follows = self.features.n_items, histories.rows[1:] == histories.rows[:-1]
        pairs = (histories.items[:-1] * n_items + histories.items[1:])[follows]
        counts = torch.bincount(pairs, minlength=n_items**2).view(n_items, n_items)
        self.weights = {"next": counts + self.settings.popularity * torch.bincount(histories.items, minlength=n_items)}

    def score_items(self, histories):
        Successor.last_given = histories
        return self.weights["next"][histories.items[histories.offsets[1:] - 1]]
