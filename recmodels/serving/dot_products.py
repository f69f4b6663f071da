"""An exact search for the highest dot products, which skips the items whose vectors are too short to matter.

No dot product exceeds the product of its vectors' lengths. The items are therefore scored from the longest down, and a
user drops out once that bound is below the k-th best score so far, as in LEMP (Teflioudi, Gemulla and Mykytiuk, 2015).
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recmodels.data.histories import Histories

# Scores are looked at one by one only in the groups of this many items whose maximum is high enough.
GROUP_SIZE = 32
# The items are scored in tiles of at least this many groups, for as many users at a time as make this many scores.
GROUPS_PER_TILE, SCORES_PER_TILE = 64, 1 << 22
# The search gives up on a user who has this many tiles' worth of such groups, as one with many equal scores does.
MAX_TILES_FOUND = 3
# Rounding can lift a computed dot product a little above the product of the computed lengths.
ROUNDING_MARGIN = 1.001


@dataclass(frozen=True)
class ItemsByLength:
    """Item vectors from the longest to the shortest."""

    # (items,) The index of each in the catalogue.
    index: Tensor
    # (items, width)
    vectors: Tensor
    # (items,)
    lengths: Tensor

    @classmethod
    def from_vectors(cls, vectors: Tensor) -> Self:
        """Sort the (items, width) vectors of a catalogue."""
        lengths, index = vectors.norm(dim=1).sort(descending=True, stable=True)
        return cls(index, vectors.index_select(0, index), lengths)

    def among(self, candidates: Tensor) -> Self:
        """Return the items that a mask of the whole catalogue picks."""
        kept = candidates[self.index].nonzero().flatten()
        return type(self)(self.index[kept], self.vectors.index_select(0, kept), self.lengths[kept])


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
        parts = []
        for rows in torch.arange(len(self)).split(max(1, SCORES_PER_TILE // tile_size(k))):
            seen = excluded.select(rows) if excluded else None
            pairs = (seen.rows, position[seen.items]) if seen else (rows[:0], rows[:0])
            row, column, score, is_abandoned = _search(self.users[rows], items, k, *pairs)
            parts.append((rows[row], items.index[column], score, rows[is_abandoned]))
        row, item, score, abandoned = map(torch.cat, zip(*parts, strict=True))
        return row, item, score, abandoned


def tile_size(k: int) -> int:
    """Return how many items are scored at a time. The first tile needs well over k groups for a good threshold."""
    return GROUP_SIZE * max(GROUPS_PER_TILE, 3 * k)


def _search(
    users: Tensor, items: ItemsByLength, k: int, seen_row: Tensor, seen_column: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the (entries,) rows, positions in `items` and scores, and a (users,) mask of the abandoned rows."""
    size, reach = tile_size(k), users.norm(dim=1) * ROUNDING_MARGIN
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
    n_groups_found, buffer, found = torch.zeros(len(users), dtype=torch.int64), users.new_empty(len(users) * size), []
    for number, tile in enumerate(items.vectors.split(size)):
        is_active = reach * items.lengths[number * size] >= threshold
        active = is_active.nonzero().flatten()
        if found and not len(active):
            break
        scores = buffer[: len(active) * size].view(len(active), size)
        torch.mm(users.index_select(0, active), tile.T, out=scores[:, : len(tile)])
        scores[:, len(tile) :] = -torch.inf
        row, column = (part[seen_starts[number] : seen_starts[number + 1]] for part in (seen_row, seen_column))
        # A user who has dropped out gets a negative place.
        place = (is_active.cumsum(0) * is_active - 1).index_select(0, row)
        cells = place * size + (column - number * size)
        scores.view(-1).index_fill_(0, cells[place >= 0], -torch.inf)

        maxima = scores.view(len(active), size // GROUP_SIZE, GROUP_SIZE).amax(dim=2)
        improved = (maxima.amax(dim=1) >= threshold[active]).nonzero().flatten()
        rows, maxima = active[improved], maxima.index_select(0, improved)
        best = torch.cat([highest.index_select(0, rows), maxima], dim=1).topk(k, sorted=False).values
        highest[rows], threshold[rows] = best, (lowest := best.amin(dim=1))

        position, group = (maxima >= lowest[:, None]).nonzero(as_tuple=True)
        values = scores.view(-1, GROUP_SIZE).index_select(0, improved[position] * (size // GROUP_SIZE) + group)
        rows, first_column = rows.index_select(0, position), number * size + group * GROUP_SIZE
        entry, offset = (values >= lowest.index_select(0, position)[:, None]).nonzero(as_tuple=True)
        found.append((rows[entry], first_column[entry] + offset, values[entry, offset]))
        n_groups_found += torch.bincount(rows, minlength=len(users))
        threshold.masked_fill_(n_groups_found > MAX_TILES_FOUND * size // GROUP_SIZE, torch.inf)
    row, column, score = map(torch.cat, zip(*found, strict=True))
    kept = (score >= threshold[row]).nonzero().flatten()
    return row[kept], column[kept], score[kept], threshold.isinf()
