"""The base class of the models that are fitted without gradients, and score any history without knowing its user."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.data.histories import Histories
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.recommender import LIST_TASKS, FitContext, Recommender
from recmodels.serving.ranking import score_blocks

WEIGHTS, TRAINING_HISTORIES = "weights.npz", "training_histories.npz"


class HistoryRecommender(Recommender):
    """A subclass implements `learn`, which fills `weights`, and `score_items`."""

    tasks = LIST_TASKS
    # All that `learn` has found. It is saved and loaded as it is.
    weights: dict[str, Tensor]
    # `score_pairs` is given only a user's index, and scores this history of theirs.
    training_histories: Histories

    @abstractmethod
    def learn(self, histories: Histories, device: torch.device) -> None:
        """Compute `weights` on a device, from the training histories of all users."""

    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> Mapping[str, Any] | None:
        self.training_histories = train.histories(self.features)
        self.learn(self.training_histories, context.device)
        return None

    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return score_pairs_from_histories(self, self.training_histories, users, items)

    def save(self, folder: Path) -> None:
        save_tensors(folder / WEIGHTS, self.weights)
        save_histories(folder, self.training_histories)

    def load(self, folder: Path, device: torch.device) -> None:
        self.weights = {name: tensor.to(device) for name, tensor in load_tensors(folder / WEIGHTS).items()}
        self.training_histories = load_histories(folder)


def score_pairs_from_histories(recommender: Recommender, histories: Histories, users: Tensor, items: Tensor) -> Tensor:
    """Score (pairs,) users and items through `score_items`, given the histories of all users."""
    distinct, position = users.unique(return_inverse=True)
    order = position.argsort()
    scores, ordered, start = torch.empty(len(users)), position[order], 0
    for block, block_scores in score_blocks(recommender, histories, distinct, "scoring pairs"):
        first, last = torch.searchsorted(ordered, torch.tensor([start, start + len(block)])).tolist()
        scores[order[first:last]] = block_scores[ordered[first:last] - start, items[order[first:last]]].float()
        start += len(block)
    return scores


def save_histories(folder: Path, histories: Histories) -> None:
    """Write the training histories into a model's folder."""
    save_tensors(
        folder / TRAINING_HISTORIES, {name: part for name, part in vars(histories).items() if part is not None}
    )


def load_histories(folder: Path) -> Histories:
    """Read what `save_histories` wrote."""
    return Histories(**load_tensors(folder / TRAINING_HISTORIES))
