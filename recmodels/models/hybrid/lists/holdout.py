"""Holding events out of the training rows, for the ranker to learn from.

A ranker is best at the question that it was trained on. So the events are held out in the way in which the validation
rows seem to have been.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from recmodels.data.dataset import Features, Interactions
from recmodels.data.histories import NO_TIME, Histories
from recmodels.models.cold_start import holds_out_items
from recmodels.progress import track

HoldoutKind = Literal["random", "next", "latest-by-user", "latest"]
# A kind is recognised if at least this share of the validation rows fits it.
AGREEMENT = 0.9
# The share of the events that one fold holds out. More would weaken the base models, and fewer would teach too little.
SHARE = 0.1
# Under `latest`, a fold holds out as many events as the validation rows have, within these shares.
LATEST_SHARES = (0.02, 0.15)


@dataclass(frozen=True)
class Queries:
    """Histories, and the held-out items that should be recommended for each of them."""

    histories: Histories
    targets: Histories

    def blocks(self, size: int) -> Iterator[tuple[Histories, Histories]]:
        """Yield the histories and the targets of `size` queries at a time."""
        for start in track(range(0, len(self.histories), size), "candidates", "blocks of users"):
            block = torch.arange(start, min(start + size, len(self.histories)))
            yield self.histories.select(block), self.targets.select(block)


@dataclass(frozen=True)
class Fold:
    """The events that the base models may learn from, and the queries that they then answer."""

    known: Histories
    queries: list[Queries]
    # The held-out events that can be predicted from `known` alone, for a base model to stop early on.
    following: Histories


@dataclass(frozen=True)
class Holdout:
    """A way to hold events out."""

    kind: HoldoutKind
    share: float = SHARE

    @property
    def is_in_order(self) -> bool:
        """Whether the held-out events come after the others, so that a history's order can help."""
        return self.kind in ("next", "latest-by-user", "latest")

    def folds(self, histories: Histories, n_queries: int, max_folds: int) -> Iterator[Fold]:
        """Yield folds with about `n_queries` queries in all, or fewer. If they are in order, the oldest is first."""
        if self.kind == "next":
            yield _next_item_fold(histories, n_queries)
            return
        position = self._positions(histories)
        n_users = len(histories.rows[position < self.share].unique())
        n_folds = min(max_folds, max(1, round(n_queries / max(1, n_users))))
        if self.is_in_order:
            # Each further fold starts earlier, and at least half of the events should be left to learn from.
            n_folds = min(n_folds, max(1, int(0.5 / self.share)))
        for number in reversed(range(n_folds)):
            is_beyond = position >= (number + 1) * self.share
            is_held_out = (position >= number * self.share) & ~is_beyond
            known = histories.filter(is_beyond if self.is_in_order else ~is_held_out)
            targets = histories.filter(is_held_out)
            yield Fold(known, [_sample_queries(known, targets, math.ceil(n_queries / n_folds))], targets)

    def queries_for_items(self, histories: Histories, is_held_out: Tensor, limit: int) -> Queries:
        """Ask for the events of the items in an (items,) mask, given the users' other events, for `limit` users."""
        is_target = is_held_out[histories.items]
        is_known = ~is_target
        if self.is_in_order:
            # One of a user's targets is drawn to mark the present. The history ends there, and the targets start.
            steps, draws = histories.steps_from_end, torch.rand(len(is_target)) * is_target
            largest = torch.zeros(len(histories)).scatter_reduce(0, histories.rows, draws, "amax")
            marks = steps * (draws == largest[histories.rows])
            present = torch.zeros_like(histories.users).scatter_reduce(0, histories.rows, marks, "amax")[histories.rows]
            is_known &= steps > present
            is_target &= steps == present if self.kind == "next" else steps <= present
        return _sample_queries(histories.filter(is_known), histories.filter(is_target), limit)

    def _positions(self, histories: Histories) -> Tensor:
        """Place each event between 0 and 1. The folds hold out consecutive ranges, starting from 0."""
        if self.kind == "latest" and histories.timestamps is not None:
            # Events of the same time, such as the lines of one order, stay together.
            n_later = len(histories.items) - torch.searchsorted(
                histories.timestamps.sort().values, histories.timestamps, right=True
            )
            return n_later / len(histories.items)
        if self.is_in_order:
            return (histories.steps_from_end + torch.rand(len(histories))[histories.rows]) / histories.lengths[
                histories.rows
            ]
        # The events of a pair stay together, as they do in a random split.
        pairs = histories.rows * (int(histories.items.max()) + 1) + histories.items
        distinct, pair_of_event = pairs.unique(return_inverse=True)
        first_event = torch.zeros_like(distinct).scatter_reduce(
            0, pair_of_event, torch.arange(len(pairs)), "amin", include_self=False
        )
        return torch.rand(len(pairs))[first_event[pair_of_event]]


def infer_holdout(train: Interactions, valid: Interactions | None, features: Features) -> Holdout:
    """Tell how the validation rows were split from the training rows. Without them, the task decides."""
    if not valid:
        return Holdout("next" if features.task.has_order else "random")
    if train.timestamp is not None and valid.timestamp is not None:
        times = train.timestamp.sort().values
        if _mostly(valid.timestamp >= times[len(times) * 99 // 100]) and _mostly(valid.timestamp > times[0]):
            low, high = LATEST_SHARES
            return Holdout("latest", min(high, max(low, len(valid) / len(train))))
    if holds_out_items(train, valid):
        return infer_holdout(train, None, features)
    if not _ends_each_history(train, valid, features):
        return Holdout("random")
    return Holdout("next" if len(valid.user.unique()) >= AGREEMENT * len(valid) else "latest-by-user")


def _ends_each_history(train: Interactions, valid: Interactions, features: Features) -> bool:
    """Tell whether the validation rows come after their users' training rows."""
    known, held_out = (train.row_id, valid.row_id) if features.task.has_order else (train.timestamp, valid.timestamp)
    # Under `ranking`, the order of a file without times says nothing. It may well be the order of the item ids.
    if known is None or held_out is None:
        return False
    never = torch.full((features.n_users,), NO_TIME)
    first, last = (never.scatter_reduce(0, train.user, known, how, include_self=False) for how in ("amin", "amax"))
    # Where all of a user's times are equal, a row is no earlier than the last without being any later.
    return _mostly(held_out >= last[valid.user]) and bool((held_out > first[valid.user]).float().mean() > 0.5)


def _mostly(mask: Tensor) -> bool:
    return bool(mask.float().mean() >= AGREEMENT)


def _next_item_fold(histories: Histories, n_queries: int) -> Fold:
    """Hold out the last events of up to `n_queries` users. Each is one query, whose history is all before it."""
    lengths, steps = histories.lengths, histories.steps_from_end
    users = (lengths > 1).nonzero().flatten()
    users = users[torch.randperm(len(users))[:n_queries]]
    most = math.ceil(n_queries / max(1, len(users)))
    n_held_out = torch.zeros_like(lengths).index_copy(0, users, (lengths[users] // 10).clamp(1, most))
    is_held_out = steps < n_held_out[histories.rows]
    queries = [
        _sample_queries(histories.filter(steps > step), histories.filter(is_held_out & (steps == step)), n_queries)
        for step in range(int(n_held_out.max()))
    ]
    return Fold(histories.filter(~is_held_out), queries, histories.filter(steps == n_held_out[histories.rows] - 1))


def _sample_queries(histories: Histories, targets: Histories, limit: int) -> Queries:
    """Keep at most `limit` of the users who have a target."""
    targets = targets.targets()
    users = targets.lengths.nonzero().flatten()
    users = users[torch.randperm(len(users))[:limit]].sort().values
    return Queries(histories.select(users), targets.select(users))
