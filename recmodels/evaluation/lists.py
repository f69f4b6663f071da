"""Ranking the whole catalogue for the users of a held-out split, and measuring their lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.errors import ModelError
from recmodels.evaluation.list_metrics import LIST_METRICS, NO_ITEM, accuracy_by_user, coverage, popularity_by_user
from recmodels.evaluation.metrics import Array
from recmodels.recommender import Recommender
from recmodels.serving.ranking import Scores, blocks_to_rank, top_k
from recmodels.settings import STANDARD_CUTOFFS

if TYPE_CHECKING:
    from recmodels.data.dataset import Features, Interactions

# After an epoch, as many users are ranked as take this many scores, within these limits.
SCORES_PER_EPOCH, MIN_EPOCH_USERS, MAX_EPOCH_USERS = 1 << 28, 1024, 8192
# A model that scores pair by pair gets fewer: as many as cost this many passes over the training rows. An epoch with
# four negatives for each row costs five.
PASSES_PER_EPOCH, MIN_USERS_BY_PAIR = 2, 100


class HeldOutLists:
    """One model's top lists for the users who have held-out items. Among equal scores, those items go last.

    Args:
        histories: What every user has had before. It is the model's input. Its targets are left out of the lists,
            unless repeats are allowed.
        held_out: Every user's later events, whose targets the user should be shown.
        features: The size of the catalogue, and the rule for repeats.
        cutoffs: The lengths at which the lists are measured.
        candidates: An (items,) mask of the items that may be listed, if that is not all.
    """

    def __init__(
        self,
        histories: Histories,
        held_out: Histories,
        features: Features,
        cutoffs: Sequence[int],
        candidates: Tensor | None = None,
    ) -> None:
        n_items = features.n_items
        self._excluded = None if features.allows_repeats else histories.targets()
        ignored = self._excluded if features.repeats is False else None
        self.histories, self.held_out = histories, _distinct_items(held_out.targets(), n_items, ignored)
        self._n_items, self._cutoffs, self._candidates = n_items, cutoffs, candidates
        self._is_listed = self.held_out.lengths > 0
        # The (listed users,) indexes in ascending order, and their (listed users, ranks) items and scores.
        self.users = self._is_listed.nonzero().flatten()
        self.items = torch.full((len(self.users), min(max(cutoffs), n_items)), NO_ITEM)
        self.scores = torch.zeros(self.items.shape)

    def rank(self, recommender: Recommender, *others: HeldOutLists) -> None:
        """Fill these lists, and from the same scores those of `others`, whose users are among these."""
        if not len(self.users):
            raise ModelError(
                "A held-out split has no row that evaluation counts.\n"
                "Hold out more rows, or check events.targets and events.repeats."
            )
        for users, scores in blocks_to_rank(recommender, self.histories, self.users, "ranking the catalogue"):
            for lists in (self, *others):
                lists._fill(users, scores)

    def hits(self, held_out: Histories | None = None) -> Array:
        """Return a boolean (listed users, ranks) array of where the lists have held-out items, or a part of them."""
        wanted = self.held_out if held_out is None else held_out
        pairs = (wanted.rows * self._n_items + wanted.items).numpy()
        listed = (self.users[:, None] * self._n_items + self.items).numpy()
        # The pairs are in ascending order.
        is_found = pairs[np.searchsorted(pairs, listed).clip(max=len(pairs) - 1)] == listed
        return np.asarray(is_found & (self.items != NO_ITEM).numpy())

    def accuracy(self, held_out: Histories | None = None) -> dict[str, Array]:
        """Return the accuracy of each list. Given a part of `self.held_out`, only its items and users count."""
        counts = (self.held_out if held_out is None else held_out).lengths[self.users].numpy()
        return accuracy_by_user(self.hits(held_out)[counts > 0], counts[counts > 0], self._cutoffs)

    def metrics_by_user(self) -> dict[str, Array]:
        """Return the (listed users,) values of every metric that is a mean over users."""
        users_of_item = torch.bincount(_distinct_items(self.histories, self._n_items).items, minlength=self._n_items)
        n_users = int(self.histories.lengths.count_nonzero())
        return self.accuracy() | popularity_by_user(self.items.numpy(), users_of_item.numpy(), n_users, self._cutoffs)

    def summarise(self, by_user: Mapping[str, Array]) -> dict[str, float]:
        """Return the means of what `metrics_by_user` gave and the coverage, in the order in which they are reported."""
        found = means_of(by_user)
        found |= {f"coverage@{k}": coverage(self.items.numpy(), self._n_items, k) for k in self._cutoffs}
        return {f"{name}@{k}": found[f"{name}@{k}"] for name in LIST_METRICS for k in self._cutoffs}

    def _fill(self, users: Tensor, scores: Scores) -> None:
        is_listed = self._is_listed[users]
        if not is_listed.any():
            return
        if not is_listed.all():
            users, scores = users[is_listed], scores[is_listed]
        seen, wanted = self._excluded and self._excluded.select(users), self.held_out.select(users)
        ranking = top_k(scores, self.items.shape[1], seen, candidates=self._candidates, last_among_ties=wanted)
        rows = torch.searchsorted(self.users, users)[ranking.row]
        self.items[rows, ranking.rank], self.scores[rows, ranking.rank] = ranking.item, ranking.score.float()


def measure_lists(recommender: Recommender, histories: Histories, held_out: Histories) -> dict[str, float]:
    """Return the mean NDCG and recall over the users who have a held-out item. Both arguments hold every user."""
    lists = HeldOutLists(histories, held_out, recommender.features, STANDARD_CUTOFFS)
    lists.rank(recommender)
    return {name: mean for name, mean in means_of(lists.accuracy()).items() if name.startswith(("ndcg", "recall"))}


def sample_for_early_stopping(valid: Interactions, recommender: Recommender) -> Tensor:
    """Return a (users,) mask of the users whom every epoch ranks for. It is the same under every seed."""
    features = recommender.features
    size = min(max(SCORES_PER_EPOCH // features.n_items, MIN_EPOCH_USERS), MAX_EPOCH_USERS)
    if recommender.scores_each_pair or type(recommender).score_items is Recommender.score_items:
        affordable = PASSES_PER_EPOCH * features.n_train / (recommender.scoring_cost * features.n_items)
        size = min(size, max(int(affordable), MIN_USERS_BY_PAIR))
    sample = np.random.default_rng(0).permutation(valid.targets().user.unique().numpy())[:size]
    return torch.zeros(features.n_users, dtype=torch.bool).index_fill(0, torch.from_numpy(sample), True)


def means_of(by_user: Mapping[str, Array]) -> dict[str, float]:
    """Average each metric over the users."""
    return {name: float(values.mean()) for name, values in by_user.items()}


def _distinct_items(histories: Histories, n_items: int, ignored: Histories | None = None) -> Histories:
    """Return each user's distinct items in ascending order, without those that the user has in `ignored`."""
    pairs = (histories.rows * n_items + histories.items).unique()
    if ignored:
        pairs = pairs[~torch.isin(pairs, ignored.rows * n_items + ignored.items)]
    return Histories.from_pairs(pairs // n_items, pairs % n_items, len(histories))
