"""A synthetic shop whose log grows by a file a day, and models for it that go wrong."""

from datetime import date, timedelta
from typing import Annotated

import numpy as np
import polars as pl
import torch

from recmodels.models.baselines.popularity import Popularity
from recmodels.models.history_based import HistoryRecommender
from recmodels.recommender import PAIR_TASKS
from recmodels.settings import Bounds, Settings

# User u buys only the items i with i % N_TASTES == u % N_TASTES, and each of them once.
N_USERS, N_ITEMS, N_TASTES = 200, 240, 6
FIRST_DAY = date(2024, 3, 1)
RECIPE = "extends = 'custom'\ntask = 'ranking'\nsource.path = '.'\nsource.interactions = 'log'\n"
MODEL, BACKWARDS = "tests.flows.nights:CoPurchases", "tests.flows.nights:Backwards"


class Shop:
    """Writes the recipe, and the log day by day. On each day, every user buys one item."""

    def __init__(self, folder, settings=""):
        rng = np.random.default_rng(0)
        # Items with low numbers sell better, so that popularity is a real baseline.
        tastes = (rng.gumbel(size=(N_USERS, N_ITEMS // N_TASTES)) - np.arange(N_ITEMS // N_TASTES) / 6).argsort()
        self._purchases = tastes[:, ::-1] * N_TASTES + np.arange(N_USERS)[:, None] % N_TASTES
        self.log, self.recipe = folder / "shop/log", folder / "shop/recipe.toml"
        self.log.mkdir(parents=True)
        self.recipe.write_text(RECIPE + settings)

    def rows(self, day):
        time = f"{FIRST_DAY + timedelta(day)}T12:00:00"
        return pl.DataFrame({"user_id": np.arange(N_USERS), "item_id": self._purchases[:, day], "timestamp": time})

    def write(self, *days, change=lambda rows: rows):
        for day in days:
            change(self.rows(day)).write_csv(self.log / f"{FIRST_DAY + timedelta(day)}.csv")

    def matrix(self, days):
        """Return the (users, items) purchases of these days."""
        matrix = np.zeros((N_USERS, N_ITEMS))
        np.put_along_axis(matrix, self._purchases[:, list(days)], 1, axis=1)
        return matrix


def shuffle_items(rows):
    """Give each row the item of another."""
    return rows.with_columns(pl.col("item_id").shuffle(seed=0))


def rename_items(rows):
    """Swap the items' ids for each other, in the same way in every file."""
    return rows.with_columns(item_id=pl.Series(np.random.default_rng(1).permutation(N_ITEMS)).gather(rows["item_id"]))


class CoPurchasesSettings(Settings):
    # The share of the users who get random lists.
    broken: Annotated[float, Bounds(0, 1)] = 0.0


class CoPurchases(HistoryRecommender):
    """Scores an item by how often it was bought together with those of the history."""

    settings_class = CoPurchasesSettings

    def learn(self, histories, device):
        matrix = histories.to_dense(self.features.n_items).float()
        self.weights = {"together": matrix.T @ matrix}

    def score_items(self, histories):
        scores = histories.to_dense(self.features.n_items).float() @ self.weights["together"]
        is_broken = histories.users % 10 < 10 * self.settings.broken
        return torch.rand(scores.shape, generator=torch.Generator().manual_seed(0)).where(is_broken[:, None], scores)


class Backwards(Popularity):
    """Gives each item the score of the one that is as far from the other end of the catalogue."""

    tasks = PAIR_TASKS

    def fit(self, train, valid, context):
        super().fit(train, valid, context)
        self.by_item = self.by_item.flip(0)
