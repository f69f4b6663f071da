"""The popularity baseline, which ranks items alike for every user."""

from pathlib import Path
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions, ItemTotals
from recmodels.data.histories import Histories
from recmodels.data.model_folder import WEIGHTS
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.progress import log
from recmodels.recommender import LIST_TASKS, PAIR_TASKS, FitContext, Recommender
from recmodels.serving.shortlists import shared_shortlists
from recmodels.settings import Bounds, Choice, Settings

SECONDS_PER_DAY = 86_400


class Popularity(Recommender):
    """Scores an item by its training positives, or by its damped mean rating. Oversampling is ignored."""

    tasks: ClassVar[tuple[str, ...]] = (*PAIR_TASKS, *LIST_TASKS)
    version = 2
    scoring_cost = 1 / 40
    uses_histories = False
    scores_unknown_users = True
    # The (items,) scores.
    by_item: Tensor

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> None:
        self.fit_totals(train.item_totals(self.features.n_items))

    def fit_totals(self, train: ItemTotals) -> None:
        """Fit on what the training rows add up to, which is all that this model needs of them."""
        self.by_item = self.task.popularity_scores(train, self.features).float()

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return self.by_item[items]

    def score_items(self, histories: Histories) -> Tensor:
        return self.by_item.expand(len(histories), -1)

    def shortlists(self, histories: Histories) -> SparseMatrix:
        """Return the scores of the most popular items, which fill nearly every list."""
        return shared_shortlists(self.by_item, len(histories))

    def save(self, folder: Path) -> None:
        save_tensors(folder / WEIGHTS, {"by_item": self.by_item})

    def load(self, folder: Path, device: torch.device) -> None:
        self.by_item = load_tensors(folder / WEIGHTS)["by_item"]


class RecentPopularitySettings(Settings):
    """The settings of `popularity` under the list tasks."""

    window_days: Annotated[float, Bounds(0, 100_000), Choice([0.0, 1.0, 7.0, 14.0, 30.0, 90.0, 365.0])] = 0.0
    """Only the events of this many days before the last training event count, and older ones break ties. 0 counts all
    events."""


class RecentPopularity(Popularity):
    """Scores an item by its events in a window of time. Its events of all time only break ties."""

    tasks = LIST_TASKS
    settings_class = RecentPopularitySettings

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> None:
        super().fit(train, valid, context)
        if not self.settings.window_days:
            return
        if train.timestamp is None:
            log.warning("The dataset has no times, so popularity ignores train.window_days.")
            return
        start = int(train.timestamp.max()) - round(self.settings.window_days * SECONDS_PER_DAY)
        totals = train.select(train.timestamp > start).item_totals(self.features.n_items)
        recent = self.task.popularity_scores(totals, self.features)
        self.by_item = recent + self.by_item.double() / (self.by_item.max() + 1) * train.target.min()
