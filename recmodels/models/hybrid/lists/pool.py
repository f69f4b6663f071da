"""The first stage of the hybrid on large data, where scoring the whole catalogue for every user would take too long.

The base models propose a pool of items for each history, and only the pool is scored and blended.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.models.content.item_content import WORDS
from recmodels.models.factorization.ials_solver import ObservedPairs
from recmodels.models.hybrid.lists.base_models import ITEM_TO_ITEM
from recmodels.models.hybrid.lists.candidates import COLD_PENALTY, Candidates
from recmodels.models.hybrid.lists.retrieval import BaseScores, Retrieval
from recmodels.nn.interaction_matrix import CsrMatrix, interaction_matrix
from recmodels.nn.linear_algebra import SparseMatrix
from recmodels.nn.ragged import concat_ranges, offsets_of
from recmodels.nn.sparse_rows import coalesce, find_entries, keep_entries, keep_highest, values_at
from recmodels.serving.dot_products import DotProducts, ItemsByLength
from recmodels.serving.ranking import top_k

# The most popular items are in every pool, and make up this share of the candidates' number.
POPULAR_SHARE = 0.2
# Fewer users than this are quicker to multiply with all items than to search for.
MIN_USERS_TO_SEARCH = 16
# Histories are scored in groups of at most this many users, and of about this many events.
GROUP_USERS, GROUP_EVENTS = 512, 1 << 14


@dataclass(frozen=True)
class PoolRetrieval(Retrieval):
    """Chooses the candidates from a pool, which also holds the history's own items.

    Each item-to-item model proposes as many items as there are candidates, and so does one model with vectors.
    """

    def split_by_length(self, histories: Histories) -> Iterator[Tensor]:
        """Yield the positions of groups of histories whose lengths are similar, so that little padding is needed."""
        lengths, order = histories.lengths.sort(stable=True)
        group = offsets_of(lengths.clamp(min=GROUP_EVENTS // GROUP_USERS)) // GROUP_EVENTS
        yield from order.split(group.unique_consecutive(return_counts=True)[1].tolist())

    def spread_over_catalogue(self, histories: Histories, candidates: Candidates, scores: Tensor) -> Tensor:
        """Turn the (users, pool) scores into (users, items) ones. The other items follow the pool's new items.

        Their order is that of a blend of popularity with the one model that proposes by its vectors.
        """
        known, name = self._known(histories), self._searched_model
        seen = interaction_matrix(known, len(self._prior), scores.device)
        prior = self._prior.repeat(len(histories), 1)
        blend = self._blend(BaseScores({name: self.models.by_name[name].score_items(known)}, prior, seen))
        blend.sub_(blend.amax(dim=1, keepdim=True)).add_(candidates.ceiling(scores)[:, None])
        pool = candidates.pool_entries(scores, len(self._prior))
        return blend.index_put_((pool.row, pool.column), pool.value)

    def _score(self, histories: Histories, known: Histories, seen: SparseMatrix, count: int) -> BaseScores:
        vectors, products = self.models.vectors_of(known), self.models.neighbour_scores(known)
        proposals = [seen, self._most_popular(known, count), self._search(*vectors[self._searched_model], known, count)]
        for name in filter(products.__contains__, ITEM_TO_ITEM):
            found = find_entries(products[name], seen.row, seen.column)
            is_new = (products[name].value > 0).index_fill_(0, found[found >= 0], False)
            proposals.append(keep_highest(keep_entries(products[name], is_new), count))
        row, item = (torch.cat(parts) for parts in zip(*((part.row, part.column) for part in proposals), strict=True))
        pool = coalesce(SparseMatrix(row, item, torch.ones_like(row, dtype=torch.float32), seen.shape))

        pairs = ObservedPairs(CsrMatrix.from_coordinates(pool), seen.shape[1])
        scores = {name: pairs.dot_products(*both).clone() for name, both in vectors.items()}
        scores |= {name: values_at(product, pool.row, pool.column) for name, product in products.items()}
        scores |= dict(self._content_scores_at(histories, pool, pairs))

        sizes = pool.row_counts()
        column = torch.arange(len(pool.row), device=sizes.device) - offsets_of(sizes)[pool.row]
        # Every row ends in padding, so that a row's highest score is the same whichever rows it is padded beside.
        shape = (len(known), max(count, int(sizes.max()) + 1))
        cells = column.add(pool.row, alpha=shape[1])

        def padded(values: Tensor, fill: float = 0) -> Tensor:
            return values.new_full((shape[0] * shape[1],), fill).index_copy_(0, cells, values).view(shape)

        return BaseScores(
            {name: padded(values) for name, values in scores.items()},
            padded(self._prior[pool.column], -COLD_PENALTY),
            SparseMatrix(seen.row, column[find_entries(pool, seen.row, seen.column)], seen.value, shape),
            padded(pool.column, -1),
        )

    def _search(self, users: Tensor, items: Tensor, known: Histories, count: int) -> SparseMatrix:
        """Return each user's `count` highest dot products with new items. A zero vector proposes none."""
        rows = users.any(dim=1).nonzero().flatten().cpu()
        row, item, score = rows, rows, torch.zeros(0)
        if len(rows):
            is_searched = users.is_cpu and len(rows) >= MIN_USERS_TO_SEARCH
            scores = DotProducts(users[rows], items, self._by_length) if is_searched else users[rows] @ items.T
            best = top_k(scores, count, known.select(rows))
            row, item, score = rows[best.row], best.item, best.score
        return SparseMatrix(row, item, score, (len(users), len(items))).to(users.device)

    def _most_popular(self, known: Histories, count: int) -> SparseMatrix:
        """Propose the items with the highest prior. An empty history gets all of its candidates from these."""
        sizes = torch.where(known.lengths > 0, round(POPULAR_SHARE * count), count).to(self._prior.device)
        rank, row = concat_ranges(torch.zeros_like(sizes), sizes)
        items = self._by_prior[rank]
        return SparseMatrix(row, items, self._prior[items], (len(known), len(self._prior)))

    def _content_scores_at(
        self, histories: Histories, pool: SparseMatrix, pairs: ObservedPairs
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield what `_content_scores` does, for the entries of the pool alone."""
        content, views, boost = self.content, self._content_views(histories), self._content_boost[pool.column]
        if content.vectors:
            rows, scores = CsrMatrix.from_coordinates(views[""]), torch.zeros_like(boost)
            for vectors in content.unit_vectors.values():
                scores += pairs.dot_products(rows @ vectors, vectors[: len(self._prior)])
            yield "content", scores * boost
        for suffix, view in views.items() if WORDS in content.terms else ():
            yield WORDS + suffix, content.term_similarity_at(WORDS, view, pool.row, pool.column) * boost

    @property
    def _searched_model(self) -> str:
        return "sasrec" if self.models.sasrec else "ials"

    @cached_property
    def _by_length(self) -> ItemsByLength:
        sasrec = self.models.sasrec
        return ItemsByLength.from_vectors(sasrec.item_vectors() if sasrec else self.models.item_vectors()["ials"])

    @cached_property
    def _by_prior(self) -> Tensor:
        return self._prior.argsort(descending=True, stable=True)
