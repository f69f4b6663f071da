"""What both encoders share: the profiles coming in, weighted means, and the three tables going out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pipeline.config.schema import N_TAGS, SIDES, TAG, TAG_VECTORS, VECTOR, Side
from pipeline.stages import tables
from pipeline.store.stage import BuildContext

Matrix = NDArray[np.float32]
# From some rows' numbers to their vectors.
Lookup = Callable[[NDArray[np.int64]], Matrix]


@dataclass(frozen=True)
class Profiles:
    # Distinct and sorted.
    tags: list[str]
    # For each index of a side, the positions of its tags in `tags`, in ascending order.
    members: dict[Side, list[list[int]]]


def read_profiles(context: BuildContext) -> Profiles:
    pairs = {side: tables.read(context, side.profiles) for side in SIDES}
    tags = pl.concat(rows[TAG] for rows in pairs.values()).unique().sort().to_list()
    position = {tag: number for number, tag in enumerate(tags)}
    members: dict[Side, list[list[int]]] = {}
    for side, rows in pairs.items():
        members[side] = [[] for _ in range(tables.read(context, side.index).height)]
        for index, tag in rows.iter_rows():
            members[side][index].append(position[tag])
    return Profiles(tags, members)


def mixture(groups: Sequence[Sequence[int]], weights: Sequence[Sequence[int]] | None = None) -> csr_array:
    """A row for each group, with the weight of each of its members."""
    starts = np.cumsum([0, *map(len, groups)])
    members = np.fromiter(chain.from_iterable(groups), np.int64)
    amounts = np.fromiter(chain.from_iterable(weights), np.float32) if weights else np.ones(len(members), np.float32)
    return csr_array((amounts, members, starts), shape=(len(groups), members.max(initial=0) + 1))


def means(lookup: Lookup, mixing: csr_array) -> Matrix:
    """The weighted mean of each row's members, and zeros for a row without any."""
    used, columns = np.unique(mixing.indices.astype(np.int64), return_inverse=True)
    compact = csr_array((mixing.data, columns, mixing.indptr), shape=(mixing.shape[0], len(used)))
    sums: Matrix = compact @ lookup(used)
    sums /= np.maximum(mixing.sum(axis=1), 1)[:, None]
    return sums


def write_vectors(
    context: BuildContext,
    encoder: str,
    profiles: Profiles,
    lookup: Lookup,
    of_tags: csr_array,
    of_sides: Mapping[Side, csr_array],
    **tag_columns: object,
) -> None:
    """Each vector is the mean that its row of a mixture describes. Only one row group of them is held at a time."""

    def groups(rows: pl.DataFrame, mixing: csr_array) -> Iterator[pl.DataFrame]:
        for start in range(0, max(1, rows.height), tables.VECTORS_PER_GROUP):
            part = slice(start, start + tables.VECTORS_PER_GROUP)
            yield rows[part].with_columns(pl.Series(VECTOR, means(lookup, mixing[part])))

    tables.write_groups(
        context, TAG_VECTORS[encoder], groups(pl.DataFrame({TAG: profiles.tags, **tag_columns}), of_tags)
    )
    for side, mixing in of_sides.items():
        rows = pl.DataFrame({N_TAGS: [*map(len, profiles.members[side])]}, {N_TAGS: pl.Int32}).with_row_index(side.idx)
        tables.write_groups(context, side.vectors(encoder), groups(rows, mixing))
