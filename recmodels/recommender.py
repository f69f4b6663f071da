"""The interface that every model implements. Importing it does not import torch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from recmodels.errors import ModelError
from recmodels.settings import Settings

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from recmodels.data.dataset import Features, Interactions
    from recmodels.data.histories import Histories

PAIR_TASKS, LIST_TASKS = ("labels", "ratings"), ("ranking", "next-item")


@dataclass(frozen=True)
class FitContext:
    """What a recommender is told about the run that fits it."""

    # torch's generators are already seeded with it.
    seed: int
    device: torch.device
    # A folder that outlasts a killed run with the same inputs. It may not exist yet.
    checkpoint_dir: Path | None = None
    # In a refit, what the first `fit` returned.
    first_fit: Mapping[str, Any] | None = None
    # In a refit, the recommender that the first `fit` left. It must not be changed.
    first_model: Recommender | None = None


class Recommender(ABC):
    """A model that can be fitted, scored, saved and loaded. It need not be a torch module or use gradients.

    Users and items are indexes that count from 0. A score is a logit under the task `labels`, and a rating under
    `ratings`. Under `ranking` and `next-item`, only the order of a user's scores matters. Scores may be returned as a
    tensor or as a numpy array.

    Args:
        features: It has `n_users`, `n_items`, the `task`, and in `tensors` the attributes or vectors that the settings
            ask for.
        settings: An instance of `settings_class`.
    """

    tasks: ClassVar[tuple[str, ...]] = PAIR_TASKS
    """The model supports these tasks. By default they are "labels" and "ratings"."""
    settings_class: ClassVar[type[Settings]] = Settings
    """This subclass of `Settings` declares the model's settings."""
    uses_histories: ClassVar[bool] = True
    """Set this to False if `score_items` ignores the items of a history. The model folder then need not keep every
    user's history."""
    scoring_cost: ClassVar[float] = 1 / 3
    """One score of `score_items` costs this share of training on one row for one epoch. Evaluation ranks the catalogue
    for all users if that costs less than the training did. The default is a third, the cost of a forward pass. The
    built-in models that state less were measured on ML-1M on a CPU."""
    scores_each_pair: ClassVar[bool] = False
    """Set this to True if the model's own `score_items` still computes something for each pair, beyond a dot product.
    Early stopping then ranks for only as many users as `scoring_cost` affords, as it does without such a method."""
    version: ClassVar[int] = 1
    """A built-in model raises it whenever the same dataset and settings come to give another model."""
    _looks_up_users = False

    def __init__(self, features: Features, settings: Any) -> None:
        super().__init__()
        self.features, self.settings, self.task = features, settings, features.task

    @property
    def scores_unknown_users(self) -> bool:
        """Whether `score_items` takes a history whose user index is -1, as `recommend --history` needs.

        By default, that is a model for lists that reads histories in a `score_items` of its own, unless recmill finds
        on loading it that the method looks up its users by their indexes.
        """
        has_own_method = type(self).score_items is not Recommender.score_items
        reads_histories = self.uses_histories and has_own_method and not self._looks_up_users
        return reads_histories and any(task in LIST_TASKS for task in self.tasks)

    @abstractmethod
    def fit(self, train: Interactions, valid: Interactions | None, context: FitContext) -> Mapping[str, Any] | None:
        """Learn from the training rows.

        Args:
            train: The training rows. They have the (rows,) tensors `user`, `item` and `target`, which is the label, the
                rating or the event's weight, and `timestamp` if the dataset has times.
            valid: Rows of the same form for early stopping, or None in a refit.
            context: It has the `seed`, the `device`, and a `checkpoint_dir` that outlasts a killed run.

        Returns:
            Nothing, or a JSON-serialisable log, which metrics.json keeps under `training`.
        """

    @abstractmethod
    def score_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score pairs of a user and an item, and return a (pairs,) tensor.

        Args:
            users: The (pairs,) user indexes, on the CPU.
            items: The (pairs,) item indexes, on the CPU.
        """

    def score_items(self, histories: Histories) -> Tensor:
        """Score the whole catalogue for each history. By default, every pair goes through `score_pairs`.

        Args:
            histories: A batch of users with their events, on the CPU and without padding. `users` has the (users,)
                indexes, with -1 for a visitor. `items` has the (events,) item indexes, user by user and oldest first,
                and `rows` the (events,) positions of their users in the batch. `weights` and `timestamps` are
                (events,) tensors or None. `len(histories)` counts the users, `histories[n]` gives one user's items,
                and `to_dense(n_items)` gives a boolean (users, items) matrix.

        Returns:
            A (users, items) tensor. Higher is better, and seen items are not masked.
        """
        import torch

        n_items = self.features.n_items
        # The pairs go item by item, because the graph models share an item's work among the users of a batch.
        items = torch.arange(n_items).repeat_interleave(len(histories))
        return torch.as_tensor(self.score_pairs(histories.users.repeat(n_items), items)).reshape(n_items, -1).T

    def user_item_vectors(self, histories: Histories) -> tuple[Tensor, Tensor] | None:
        """Return the vectors whose dot products are `score_items(histories)`, or None if the model has no such form.

        Args:
            histories: As in `score_items`.

        Returns:
            A (users, width) tensor with a row for each history, and the (items, width) tensor of the catalogue.
        """
        return None

    def with_new_items(self, features: Features) -> Self:
        """Return a recommender that also scores further items, by their side information alone. This one is unchanged.

        Args:
            features: The fitted model's features, with the new items after the others.
        """
        raise ModelError(
            "This model knows items only by their ids, so it cannot add new ones.\n"
            "Train hybrid, content or sasrec, or train this model again on data that has the new items."
        )

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what `fit` learned.

        Args:
            folder: An empty folder.
        """

    @abstractmethod
    def load(self, folder: Path, device: torch.device) -> None:
        """Restore what `save` wrote, into an instance that was built from the same features and settings.

        Args:
            folder: The folder that `save` wrote.
            device: The device on which the model is to score.
        """
