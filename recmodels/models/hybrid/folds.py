"""The folds of the hybrid's cross-validation, which must relate to the other rows as held-out rows do."""

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions

# These fractions of the users and items have all their rows in one fold, so that the network also trains on cold ones.
COLD_USERS, COLD_ITEMS = 0.03, 0.1


def assign_folds(rows: Interactions, features: Features, n_folds: int) -> Tensor:
    """Return the (rows,) fold of each training row, on the CPU like the rows.

    Observed rows get a random fold, which their duplicates share. Sampled negatives follow their user's positives.
    """
    fold = torch.randint(n_folds, (len(rows),))[_first_duplicates(rows, features.n_items)]
    is_cold = torch.zeros(len(rows), dtype=torch.bool)
    for owner, count, fraction in (
        (rows.user, features.n_users, COLD_USERS),
        (rows.item, features.n_items, COLD_ITEMS),
    ):
        owner_fold = torch.randint(n_folds, (count,)).where(torch.rand(count) < fraction, -1)[owner]
        fold = owner_fold.where(owner_fold >= 0, fold)
        is_cold |= owner_fold >= 0
    if (rows.sampled & ~is_cold).any():
        _stratify_negatives(fold, rows, is_cold, features.n_users, n_folds)
    return fold


def _first_duplicates(rows: Interactions, n_items: int) -> Tensor:
    """Return for each row the position of the first one with the same user, item and time."""
    _, event = (rows.user * n_items + rows.item).unique(return_inverse=True)
    if rows.timestamp is not None and event.max() + 1 < len(rows):
        times, time = rows.timestamp.unique(return_inverse=True)
        _, event = (event * len(times) + time).unique(return_inverse=True)
    position = torch.arange(len(rows))
    return torch.zeros_like(position).scatter_reduce_(0, event, position, "amin", include_self=False)[event]


def _stratify_negatives(fold: Tensor, rows: Interactions, is_cold: Tensor, n_users: int, n_folds: int) -> None:
    """Move each user's sampled negatives, in place, so that they are spread over the folds as the positives are.

    A user's negatives are sampled in proportion to the positives. With independent folds, a fold with a surplus of
    positives would leave a surplus of negatives in the others, and the user's bias would reveal the fold's labels.
    Logged labels must not be stratified: there, the user's total would carry each row's label into the other folds.
    """

    def counts(mask: Tensor) -> Tensor:
        cell = rows.user[mask] * n_folds + fold[mask]
        return torch.bincount(cell, minlength=n_users * n_folds).view(n_users, n_folds).double()

    def shares(weights: Tensor) -> Tensor:
        # The constant gives equal shares to a user whose weights are all zero.
        return (weights + 1e-9) / (weights + 1e-9).sum(dim=1, keepdim=True)

    # The negatives of a cold user or item stay where they are, and the others make up for them.
    is_movable = rows.sampled & ~is_cold
    fixed, n_movable = counts(rows.sampled & is_cold), counts(is_movable).sum(dim=1, keepdim=True)
    wanted = shares(counts(rows.target > 0)) * (fixed.sum(dim=1, keepdim=True) + n_movable)
    quotas = shares((wanted - fixed).clamp(min=0)) * n_movable

    # Sorted by user, and randomly within a user, the negatives fill the (users, folds) quotas in order.
    movable = is_movable.nonzero().flatten()
    movable = movable[torch.randperm(len(movable))]
    movable = movable[rows.user[movable].argsort(stable=True)]
    midpoints = torch.arange(len(movable), dtype=torch.float64) + 0.5
    fold[movable] = torch.searchsorted(quotas.flatten().cumsum(0), midpoints) % n_folds
