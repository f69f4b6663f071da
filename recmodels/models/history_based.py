"""The base class of the models that are fitted without gradients, and score any history without knowing its user."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.data.histories import Histories
from recmodels.data.model_folder import WEIGHTS
from recmodels.data.serialization import load_tensors, save_tensors
from recmodels.errors import ModelError
from recmodels.nn.interaction_matrix import interaction_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.recommender import LIST_TASKS, FitContext, Recommender
from recmodels.serving.ranking import score_blocks
from recmodels.settings import Bounds, Settings

TRAINING_HISTORIES = "training_histories.npz"


class MemorySettings(Settings):
    """The setting of the models whose memory is known before they are fitted."""

    memory_limit_gb: Annotated[float, Bounds(1e-6, 1_000_000)] = 8.0
    """A model that would need more gigabytes than this refuses to start, and says what would fit."""

    def check_memory(self, model: str, n_bytes: float, remedy: str) -> None:
        """Refuse a model that would pass the limit. `remedy` is a sentence without its full stop."""
        if n_bytes > self.memory_limit_gb * 1e9:
            raise ModelError(
                f"{model} would need {n_bytes / 1e9:.3g} GB for this dataset, and train.memory_limit_gb is "
                f"{self.memory_limit_gb:g}.\n{remedy}, or raise that limit."
            )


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

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(iter(self.weights.values())).device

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


class LinearRecommender(HistoryRecommender):
    """A model whose score is a sum with one term for each item of the history."""

    def history_matrix(self, histories: Histories) -> SparseMatrix:
        """Return the (users, items) matrix that `score_items` multiplies by weights between items."""
        return interaction_matrix(histories, self.features.n_items, self.device)

    def contributions(self, history: Histories, listed: Tensor) -> Tensor:
        """Split the scores of (listed,) items for one history into (its items in ascending order, listed) terms."""
        items = history.items.unique()
        alone = Histories(history.users.expand(len(items)), torch.arange(len(items) + 1), items)
        blocks = score_blocks(self, alone, torch.arange(len(items)), "explaining")
        weights = torch.cat([scores[:, listed] for _, scores in blocks])
        return self.history_matrix(history).to_dense().cpu()[0, items, None] * weights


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
