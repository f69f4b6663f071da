"""Metrics of top-k lists, as plain functions of arrays."""

from collections.abc import Callable, Sequence

import numpy as np

from recmodels.evaluation.metrics import Array

# It fills the end of a list for which too few items were left.
NO_ITEM = -1
ACCURACY = ("ndcg", "recall", "precision", "mrr", "map")
# Whether higher is better, by the name before the "@", in the order in which the metrics are reported.
LIST_METRICS = {**dict.fromkeys(ACCURACY, True), "coverage": True, "novelty": True, "popularity_bias": False}


def accuracy_by_user(hits: Array, n_relevant: Array, cutoffs: Sequence[int]) -> dict[str, Array]:
    """Compute each user's NDCG, recall, precision, reciprocal rank and average precision at each cut-off.

    Args:
        hits: A boolean (users, ranks) array, which is true where a list has one of its user's held-out items.
        n_relevant: The (users,) number of held-out items, which is at least 1.
        cutoffs: The lengths at which the lists are cut.

    Example:
        >>> found = accuracy_by_user(np.array([[False, True, True]]), np.array([4]), [2])
        >>> float(found["recall@2"][0]), float(found["mrr@2"][0])
        (0.25, 0.5)
    """
    n_users = len(hits)
    user, position = hits.nonzero()
    # The number of hits in the same list up to this one.
    hits_so_far = np.arange(1, len(user) + 1) - np.searchsorted(user, user)
    ideal = np.cumsum(1 / np.log2(np.arange(n_relevant.max()) + 2))

    def total(gains: Array, k: int) -> Array:
        return np.bincount(user, gains * (position < k), n_users).astype(np.float64)

    formulas: dict[str, Callable[[int], Array]] = {
        "ndcg": lambda k: total(1 / np.log2(position + 2), k) / ideal[np.minimum(n_relevant, k) - 1],
        "recall": lambda k: total(np.ones(len(user)), k) / n_relevant,
        "precision": lambda k: total(np.ones(len(user)), k) / k,
        "mrr": lambda k: total((hits_so_far == 1) / (position + 1), k),
        "map": lambda k: total(hits_so_far / (position + 1), k) / n_relevant,
    }
    return {f"{name}@{k}": formulas[name](k) for name in ACCURACY for k in cutoffs}


def popularity_by_user(items: Array, users_of_item: Array, n_users: int, cutoffs: Sequence[int]) -> dict[str, Array]:
    """Compute the novelty and the popularity bias of each list, which are means over its items.

    Args:
        items: The (users, ranks) lists.
        users_of_item: The (items,) number of users who have each item in their history.
        n_users: The number of users who have a history.
        cutoffs: The lengths at which the lists are cut.
    """
    # An item that nobody has is as novel as one that a single user has, and not infinitely so.
    by_item = {"novelty": np.log2(n_users / np.maximum(users_of_item, 1)), "popularity_bias": users_of_item / n_users}
    is_listed = items != NO_ITEM
    return {
        f"{name}@{k}": (values[items[:, :k]] * is_listed[:, :k]).sum(axis=1) / is_listed[:, :k].sum(axis=1).clip(min=1)
        for name, values in by_item.items()
        for k in cutoffs
    }


def coverage(items: Array, n_items: int, k: int) -> float:
    """Compute the share of the catalogue that is among the first k of any of the (users, ranks) lists."""
    listed = items[:, :k]
    return int(np.count_nonzero(np.bincount(listed[listed != NO_ITEM]))) / n_items
