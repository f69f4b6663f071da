"""The popularity baseline, which ranks items alike for every user."""

from pathlib import Path

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.data.histories import Histories
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.recommender import LIST_TASKS, PAIR_TASKS, FitContext, Recommender

WEIGHTS = "weights.npz"


class Popularity(Recommender):
    """Scores an item by its training positives, or by its damped mean rating. Oversampling is ignored."""

    tasks = (*PAIR_TASKS, *LIST_TASKS)
    version = 2
    scoring_cost = 1 / 40
    uses_histories = False
    # The (items,) scores.
    by_item: Tensor

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> None:
        self.by_item = self.task.popularity_scores(train, self.features).float()

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return self.by_item[items]

    def score_items(self, histories: Histories) -> Tensor:
        return self.by_item.expand(len(histories), -1)

    def save(self, folder: Path) -> None:
        save_tensors(folder / WEIGHTS, {"by_item": self.by_item})

    def load(self, folder: Path, device: torch.device) -> None:
        self.by_item = load_tensors(folder / WEIGHTS)["by_item"]
