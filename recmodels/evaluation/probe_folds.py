"""Choosing the items that the cold-item probe learns, and those that it is measured on."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import Histories
from recmodels.errors import ModelError

N_FOLDS = 5
# A fold of a larger dataset is a sample of this size, which bounds the probe's time and memory.
MAX_LEARNED_ITEMS, MAX_COLD_ITEMS, MAX_USERS, MAX_TUNING_USERS = 50_000, 4_000, 5_000, 1_500


@dataclass(frozen=True)
class Fold:
    """Some users' positives among the items that are learned, and among the cold items that are ranked."""

    # The (learned items,) and (cold items,) indexes in the dataset.
    learned_items: Tensor
    cold_items: Tensor
    # The three below have the same users. The items of the first are positions in `learned_items`, and those of the
    # others are positions in `cold_items`.
    learned: Histories
    # What each user's list should have.
    wanted: Histories
    # What it leaves out, since the user has had it in training.
    seen: Histories


def make_folds(train: Interactions, valid: Interactions, features: Features, seed: int) -> tuple[Fold, list[Fold]]:
    """Return a fold of training rows alone, on which to tune, and the folds whose validation rows are reported.

    If no item has both training and validation positives, the validation items are the one reported fold. Otherwise
    the items are dealt into five folds, and the training rows of each fold's items are withheld in turn.
    """
    generator = torch.Generator().manual_seed(seed)
    seen = _distinct_pairs(train, features.task.is_interaction(train.target), features)
    known, wanted = (
        _distinct_pairs(rows, features.task.is_relevant(rows.target, features), features) for rows in (train, valid)
    )
    wanted = wanted.filter(~torch.isin(_pair_numbers(wanted, features), _pair_numbers(seen, features)))

    def shuffled(values: Tensor) -> Tensor:
        return values[torch.randperm(len(values), generator=generator)]

    known_items = shuffled(known.items.unique())

    def fold(cold_items: Tensor, targets: Histories, excluded: Histories, max_users: int) -> Fold:
        cold_items = cold_items[:MAX_COLD_ITEMS]
        learned_items = known_items[~torch.isin(known_items, cold_items)][:MAX_LEARNED_ITEMS]
        learned, targets = _among(known, learned_items, features), _among(targets, cold_items, features)
        # Every kind of vector ties all items for a user of whom nothing is learned.
        users = shuffled(((learned.lengths > 0) & (targets.lengths > 0)).nonzero().flatten())[:max_users]
        excluded = _among(excluded.select(users), cold_items, features)
        return Fold(learned_items, cold_items, learned.select(users), targets.select(users), excluded)

    nothing = known.filter(torch.zeros_like(known.items, dtype=torch.bool))
    tuning = fold(known_items.tensor_split(N_FOLDS)[0], known, nothing, MAX_TUNING_USERS)

    wanted_items = shuffled(wanted.items.unique())
    parts = [wanted_items]
    if torch.isin(wanted_items, known_items).any():
        parts = list(shuffled(torch.cat([known_items, wanted_items]).unique()).tensor_split(N_FOLDS))
    folds = (fold(items, wanted, seen, MAX_USERS) for items in parts)
    reported = [found for found in folds if len(found.wanted)]
    users = {user for found in reported for user in found.wanted.users.tolist()}
    n_items = sum(len(found.wanted.items.unique()) for found in reported)
    # An interval needs two users and two items.
    if min(len(users), n_items) < 2 or not len(tuning.wanted):
        raise ModelError(
            "The dataset has too few positives for the probe, which needs users with several training positives "
            "and a validation positive.\nUse more data, or raise split.valid."
        )
    return tuning, reported


def _distinct_pairs(rows: Interactions, is_kept: Tensor, features: Features) -> Histories:
    pairs = (rows.user * features.n_items + rows.item)[is_kept].unique()
    return Histories.from_pairs(pairs // features.n_items, pairs % features.n_items, features.n_users)


def _pair_numbers(histories: Histories, features: Features) -> Tensor:
    return histories.rows * features.n_items + histories.items


def _among(histories: Histories, items: Tensor, features: Features) -> Histories:
    """Keep only these items, and number them by their positions in `items`."""
    positions = torch.full((features.n_items,), -1).index_copy(0, items, torch.arange(len(items)))[histories.items]
    return Histories(histories.users, histories.offsets, positions).filter(positions >= 0)
