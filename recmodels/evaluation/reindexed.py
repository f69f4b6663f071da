"""A model of one dataset that is measured on another, in which the same ids have other indexes."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.recommender import FitContext, Recommender


class Reindexed(Recommender):
    """Takes and returns the indexes of another dataset. It can only score.

    An item that the model does not know is left out of a history, and ranks last.

    Args:
        model: The fitted model.
        features: Those of the other dataset.
        user_map: The (users,) index that the model has for each user of the other dataset, or UNKNOWN_USER.
        item_map: The same for its items, with -1 for one that is unknown.
    """

    def __init__(self, model: Recommender, features: Features, user_map: Tensor, item_map: Tensor) -> None:
        super().__init__(features, model.settings)
        self._model, self._user_map, self._item_map = model, user_map, item_map

    @property
    def scores_unknown_users(self) -> bool:
        return self._model.scores_unknown_users

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return self._model.score_pairs(self._user_map[users], self._item_map[items])

    def score_items(self, histories: Histories) -> Tensor:
        is_known = self._item_map >= 0
        known = histories.filter(is_known[histories.items])
        own = replace(known, users=self._user_map[known.users], items=self._item_map[known.items])
        scores = torch.as_tensor(self._model.score_items(own)).detach().cpu()[:, self._item_map]
        return scores.where(is_known, -torch.inf)

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> None:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    def load(self, folder: Path, device: torch.device) -> None:
        raise NotImplementedError
