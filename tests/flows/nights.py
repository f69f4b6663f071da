"""A synthetic shop whose log grows by a file a day, and a model for it that can be told to go wrong."""

from datetime import date, timedelta
from typing import Annotated

import numpy as np
import polars as pl
import torch

from recmodels.models.history_based import HistoryRecommender
from recmodels.settings import Bounds, Settings

# User u buys only the items i with i % N_TASTES == u % N_TASTES, and each of them once.
N_USERS, N_ITEMS, N_TASTES = 200, 240, 6
FIRST_DAY = date(2024, 3, 1)
RECIPE = "extends = 'custom'\ntask = 'ranking'\nsource.path = '.'\nsource.interactions = 'log'\n"
MODEL = "tests.flows.nights:CoPurchases"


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

    def bought(self, days):
        return {(str(user), str(item)) for day in days for user, item, _ in self.rows(day).rows()}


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
