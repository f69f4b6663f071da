"""Scoring the catalogue with a model whose output is put together from terms of the user and terms of the item."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.ctr.fields import FieldEmbeddings
from recmodels.models.neural import SCORING_BATCH_SIZE
from recmodels.models.pairs import PairRecommender

# The pairs of a tile have about this many hidden units. On a CPU that is for each thread, whose cache must hold them.
CPU_TILE_ELEMENTS, GPU_TILE_ELEMENTS = 1 << 18, 1 << 26
# A tile has at least this many users, so that its items' terms are read from memory once for all of them.
MIN_TILE_USERS = 8


class Terms(NamedTuple):
    """What a model computes from the fields of users, of items, or of pairs of the two."""

    # The (rows,) output that these fields would give without the MLP and the global bias.
    shallow: Tensor
    # The (rows, dimension) sum of their embeddings. It has no columns if the model has no factorization machine.
    vector: Tensor
    # Their (rows, width) share of what the MLP reads. It has no columns if the model has no MLP.
    deep: Tensor


class SidesRecommender(PairRecommender):
    """A model on fields that computes the terms of each user and item once, and for a pair only what needs both."""

    scores_each_pair = True
    fields: FieldEmbeddings
    _item_terms: Terms | None = None

    @abstractmethod
    def terms(self, owners: Tensor) -> Terms:
        """Compute the terms of (rows, sides) owners, in which the items are numbered after the users."""

    @abstractmethod
    def cross_terms(self, users: Terms, items: Terms) -> Tensor:
        """Return the (users, items) part of the output that is in neither side's `shallow` nor the global bias."""

    def train(self, mode: bool = True) -> Self:
        # The weights may have changed since the mode was last set.
        self._item_terms = None
        return super().train(mode)

    @torch.no_grad()
    def score_items(self, histories: Histories) -> Tensor:
        if self.training:
            self.eval()
        if self._item_terms is None:
            self._item_terms = self._side_terms(self.features.n_users + torch.arange(self.features.n_items))
        users, items = self._side_terms(histories.users), self._item_terms
        output = self.cross_terms(users, items).add_(users.shallow[:, None] + self.fields.bias).add_(items.shallow)
        return self.to_scores(output).view_as(output)

    def _side_terms(self, owners: Tensor) -> Terms:
        batches = [self.terms(batch[:, None]) for batch in owners.split(SCORING_BATCH_SIZE)]
        return Terms(*map(torch.cat, zip(*batches, strict=True)))


def score_in_tiles(users: Tensor, items: Tensor, hidden: int, score: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Score every pair, with few enough at a time that their hidden units stay in the cache.

    Args:
        users: A (users, width) tensor.
        items: An (items, width) tensor.
        hidden: The number of hidden units of a pair.
        score: The function from (some users, 1, width) and (some items, width) to (some users, some items).

    Returns:
        A (users, items) tensor.
    """
    pairs = max(1, (CPU_TILE_ELEMENTS * torch.get_num_threads() if items.is_cpu else GPU_TILE_ELEMENTS) // hidden)
    n_users = max(1, min(len(users), max(MIN_TILE_USERS, pairs // len(items))))
    n_items = max(1, pairs // n_users)
    # Small results that outlived each tile's hidden units would fragment the heap, so they go straight to their place.
    scores = items.new_empty(len(users), len(items))
    user_tiles = users[:, None].split(n_users)
    for item, columns in zip(items.split(n_items), scores.split(n_items, dim=1), strict=True):
        for user, tile in zip(user_tiles, columns.split(n_users), strict=True):
            tile.copy_(score(user, item))
    return scores
