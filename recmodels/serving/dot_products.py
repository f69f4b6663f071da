"""An exact search for the highest dot products, which skips the items whose vectors are too short to matter.

No dot product exceeds the product of its vectors' lengths. The items are therefore scored from the longest down, and a
user drops out once that bound is below the k-th best score so far, as in LEMP (Teflioudi, Gemulla and Mykytiuk, 2015).
Where the CPU has bfloat16, the search runs in it with a margin for the error, and what it finds is scored in float32.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recmodels.data.histories import Histories
from recmodels.nn.device import choose_precision

# Scores are looked at one by one only in the groups of this many items whose maximum is high enough.
GROUP_SIZE = 32
# The items are scored in tiles of at least this many groups, for as many users at a time as make this many scores.
GROUPS_PER_TILE, SCORES_PER_TILE = 64, 1 << 22
# The search gives up on a user who has this many tiles' worth of such groups, as one with many equal scores does.
MAX_TILES_FOUND = 3
# Rounding can lift a computed dot product a little above the product of the computed lengths.
ROUNDING_MARGIN = 1.001
# In bfloat16, both vectors and their product are each rounded by up to 2 ** -8. This bounds the product's error, as a
# share of the product of the lengths.
BFLOAT16_ERROR = 0.0125
# In bfloat16 a kernel is compiled for each shape, so the number of users in a product is a multiple of this.
USERS_STEP = 64


@dataclass(frozen=True)
class ItemsByLength:
    """Item vectors from the longest to the shortest."""

    # (items,) The index of each in the catalogue.
    index: Tensor
    # (items, width)
    vectors: Tensor
    # (items,)
    lengths: Tensor
    # `vectors` in the precision of the search.
    rounded: Tensor

    @classmethod
    def from_vectors(cls, vectors: Tensor) -> Self:
        """Sort the (items, width) vectors of a catalogue."""
        lengths, index = vectors.norm(dim=1).sort(descending=True, stable=True)
        ordered, precision = vectors.index_select(0, index), choose_precision("auto", vectors.device)
        return cls(index, ordered, lengths, ordered.to(getattr(torch, precision)))

    def among(self, candidates: Tensor) -> Self:
        """Return the items that a mask of the whole catalogue picks."""
        kept = candidates[self.index].nonzero().flatten()
        return type(self)(*(part.index_select(0, kept) for part in vars(self).values()))


@dataclass(frozen=True)
class DotProducts:
    """The (users, items) scores `users @ items.T`, which are computed only as far as a ranking needs them."""

    # These two are (users, width) and (items, width), and finite.
    users: Tensor
    items: Tensor
    by_length: ItemsByLength

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(self, users=self.users[rows])

    @property
    def n_items(self) -> int:
        """The size of the catalogue."""
        return len(self.items)

    def in_full(self, blocks: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield the (rows, items) scores of each block of rows. The next block overwrites them."""
        buffer = self.users.new_empty(max(map(len, blocks), default=0), self.n_items)
        for rows in blocks:
            yield torch.mm(self.users[rows], self.items.T, out=buffer[: len(rows)])

    def search(
        self, k: int, excluded: Histories | None, candidates: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Find each user's best k items, with all that tie with the k-th and a few lower ones.

        Args:
            k: The length of each list.
            excluded: Each user's items that must not be listed.
            candidates: An (items,) mask of the items that may be listed, if that is not all.

        Returns:
            The (entries,) rows, items and scores in no order, and the rows that it gave up on, which have no entries.
        """
        items = self.by_length if candidates is None else self.by_length.among(candidates)
        if not len(items.index):
            return items.index, items.index, items.lengths, items.index
        # An item that is no candidate lies before the first tile.
        position = torch.full((len(self.items),), -1).index_copy_(0, items.index, torch.arange(len(items.index)))
        parts, remaining = [(items.index[:0], items.index[:0], items.lengths[:0])], torch.arange(len(self))
        # Those whom a search in bfloat16 gives up on get one in float32.
        attempts = (
            [items] if items.rounded.dtype == items.vectors.dtype else [items, replace(items, rounded=items.vectors)]
        )
        for searched in attempts:
            abandoned = [remaining[:0]]
            for rows in filter(len, remaining.split(max(1, SCORES_PER_TILE // tile_size(k)))):
                seen = excluded.select(rows) if excluded else None
                pairs = (seen.rows, position[seen.items]) if seen else (rows[:0], rows[:0])
                row, column, score, is_abandoned = _search(self.users[rows], searched, k, *pairs)
                parts.append((rows[row], items.index[column], score))
                abandoned.append(rows[is_abandoned])
            remaining = torch.cat(abandoned)
        row, item, score = map(torch.cat, zip(*parts, strict=True))
        return row, item, score, remaining


def tile_size(k: int) -> int:
    """Return how many items are scored at a time. The first tile needs well over k groups for a good threshold."""
    return GROUP_SIZE * max(GROUPS_PER_TILE, 3 * k)


def _search(
    users: Tensor, items: ItemsByLength, k: int, seen_row: Tensor, seen_column: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the (entries,) rows, positions in `items` and scores, and a (users,) mask of the abandoned rows."""
    size, reach = tile_size(k), users.norm(dim=1) * ROUNDING_MARGIN
    rounded, is_exact = users.to(items.rounded.dtype), items.rounded.dtype == users.dtype
    relative_error, step = (0, 1) if is_exact else (BFLOAT16_ERROR, USERS_STEP)
    seen_column, order = seen_column.sort()
    seen_row, seen_starts = (
        seen_row[order],
        torch.searchsorted(seen_column, torch.arange(0, len(items.index) + size, size)).tolist(),
    )
    # These are the k highest maxima of groups so far. They belong to k items, so the k-th best score is no lower than
    # the least of them, which is the threshold. It starts above the -inf of what is masked.
    highest = users.new_full((len(users), k), torch.finfo(users.dtype).min)
    # A zero vector ties on every item. An infinite threshold takes a user out of the search.
    threshold = highest[:, 0].where(reach > 0, torch.inf)
    n_groups_found, buffer = torch.zeros(len(users), dtype=torch.int64), rounded.new_empty(len(users) + step, size)
    found: list[tuple[Tensor, Tensor, Tensor]] = []
    for number, tile in enumerate(items.rounded.split(size)):
        bound = reach * items.lengths[number * size]
        is_active = bound >= threshold
        active = is_active.nonzero().flatten()
        if found and not len(active):
            break
        padded, scores = torch.cat([active, active.new_zeros(-len(active) % step)]), buffer[: len(active)]
        torch.mm(rounded.index_select(0, padded), tile.T, out=buffer[: len(padded), : len(tile)])
        scores[:, len(tile) :] = -torch.inf
        row, column = (part[seen_starts[number] : seen_starts[number + 1]] for part in (seen_row, seen_column))
        # A user who has dropped out gets a negative place.
        place = (is_active.cumsum(0) * is_active - 1).index_select(0, row)
        cells = place * size + (column - number * size)
        scores.view(-1).index_fill_(0, cells[place >= 0], -torch.inf)

        maxima = _group_maxima(scores)
        improved = (maxima.amax(dim=1) >= (threshold - relative_error * bound)[active]).nonzero().flatten()
        rows, maxima = active[improved], maxima.index_select(0, improved)
        error = relative_error * bound[rows, None]
        best = torch.cat([highest.index_select(0, rows), maxima - error], dim=1).topk(k, sorted=False).values
        highest[rows], threshold[rows] = best, best.amin(dim=1)

        lowest = threshold[rows, None] - error
        position, group = (maxima >= lowest).nonzero(as_tuple=True)
        values = scores.view(-1, GROUP_SIZE).index_select(0, improved[position] * (size // GROUP_SIZE) + group)
        entry, offset = (values.float() >= lowest.index_select(0, position)).nonzero(as_tuple=True)
        owner, column = position[entry], number * size + group[entry] * GROUP_SIZE + offset
        found.append((rows[owner], column, values[entry, offset] + error[owner, 0]))
        n_groups_found.index_add_(0, rows, torch.bincount(position, minlength=len(rows)))
        threshold.masked_fill_(n_groups_found > MAX_TILES_FOUND * size // GROUP_SIZE, torch.inf)
    if not is_exact:
        # A group without a positive score may have been passed over.
        threshold.masked_fill_(threshold <= relative_error * reach * items.lengths[0], torch.inf)
    row, column, score = map(torch.cat, zip(*found, strict=True))
    kept = (score >= threshold[row]).nonzero().flatten()
    row, column = row[kept], column[kept]
    return row, column, score[kept] if is_exact else _score_pairs(users, items.vectors, row, column), threshold.isinf()


def _group_maxima(scores: Tensor) -> Tensor:
    """Return the (users, groups) maxima in float32. In bfloat16, a group of negative scores gives any one of them."""
    groups = scores.view(len(scores), scores.shape[1] // GROUP_SIZE, GROUP_SIZE)
    if scores.dtype != torch.bfloat16:
        return groups.amax(dim=2)
    # The bits of positive floats sort as the floats do, and the maximum of integers is four times as fast.
    return groups.view(torch.int16).amax(dim=2).view(torch.bfloat16).float()


def _score_pairs(users: Tensor, items: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Return the dot products of (pairs,) rows and columns, in parts that fit the cache."""
    parts = zip(row.split(2048), column.split(2048), strict=True)
    return torch.cat(
        [users.index_select(0, rows).mul_(items.index_select(0, columns)).sum(dim=1) for rows, columns in parts]
    )
