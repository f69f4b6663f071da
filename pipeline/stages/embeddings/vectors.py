"""Read the tag profiles, pool vectors, and write the encoders' tables and reports."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pipeline.config.schema import ITEM_IDX, ITEMS, N_TAGS, SIDES, TAG, TAG_VECTORS, VECTOR, Side
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport

Matrix = NDArray[np.float32]
# It maps (n,) row numbers to their (n, dimension) vectors.
Lookup = Callable[[NDArray[np.int64]], Matrix]


@dataclass(frozen=True)
class TagProfiles:
    """A profile is the set of tags of one user or item.

    Attributes:
        tags: The distinct tags, sorted.
        tag_positions: For each user and each item, the positions of its tags in `tags`, in ascending order.
    """

    tags: list[str]
    tag_positions: dict[Side, list[list[int]]]


def read_profiles(context: BuildContext) -> TagProfiles:
    """Read the profiles of all users and items. One without tags gets an empty profile."""
    pairs = {side: tables.read(context, side.profiles) for side in SIDES}
    tags = pl.concat(rows[TAG] for rows in pairs.values()).unique().sort().to_list()
    position = {tag: number for number, tag in enumerate(tags)}
    tag_positions: dict[Side, list[list[int]]] = {}
    for side, rows in pairs.items():
        tag_positions[side] = [[] for _ in range(tables.read(context, side.index).height)]
        for index, tag in rows.iter_rows():
            tag_positions[side][index].append(position[tag])
    return TagProfiles(tags, tag_positions)


def pooling_weights(groups: Sequence[Sequence[int]], weights: Sequence[Sequence[int]] | None = None) -> csr_array:
    """Return a sparse (groups, vectors) matrix of each vector's weight in each group.

    Args:
        groups: The row numbers of each group's vectors.
        weights: Their weights, in the same layout. Each is 1 by default.
    """
    starts = np.cumsum([0, *map(len, groups)])
    columns = np.fromiter(chain.from_iterable(groups), np.int64)
    values = np.fromiter(chain.from_iterable(weights), np.float32) if weights else np.ones(len(columns), np.float32)
    return csr_array((values, columns, starts), shape=(len(groups), columns.max(initial=0) + 1))


def weighted_means(lookup: Lookup, weights: csr_array) -> Matrix:
    """Return the (groups, dimension) means for (groups, vectors) `weights`. An empty group gets zeros."""
    used, columns = np.unique(weights.indices.astype(np.int64), return_inverse=True)
    compact = csr_array((weights.data, columns, weights.indptr), shape=(weights.shape[0], len(used)))
    sums: Matrix = compact @ lookup(used)
    sums /= np.maximum(weights.sum(axis=1), 1)[:, None]
    return sums


def write_vectors(
    context: BuildContext,
    encoder: str,
    profiles: TagProfiles,
    lookup: Lookup,
    tag_weights: csr_array,
    profile_weights: Mapping[Side, csr_array],
    **tag_columns: object,
) -> None:
    """Write an encoder's tag, user and item vectors, holding only one row group in memory at a time.

    Args:
        context: The stage's inputs and output folder.
        encoder: The encoder's name, which decides the file names.
        profiles: The tags and profiles to write.
        lookup: Returns the vectors that are pooled.
        tag_weights: The (tags, vectors) pooling weights.
        profile_weights: The (users, vectors) and (items, vectors) pooling weights.
        tag_columns: Further columns of the tag table.
    """

    def row_groups(rows: pl.DataFrame, weights: csr_array) -> Iterator[pl.DataFrame]:
        for start in range(0, max(1, rows.height), tables.VECTORS_PER_GROUP):
            part = slice(start, start + tables.VECTORS_PER_GROUP)
            yield rows[part].with_columns(pl.Series(VECTOR, weighted_means(lookup, weights[part])))

    tables.write_groups(
        context, TAG_VECTORS[encoder], row_groups(pl.DataFrame({TAG: profiles.tags, **tag_columns}), tag_weights)
    )
    for side, weights in profile_weights.items():
        n_tags = [len(tags) for tags in profiles.tag_positions[side]]
        rows = pl.DataFrame({N_TAGS: n_tags}, {N_TAGS: pl.Int32}).with_row_index(side.idx)
        tables.write_groups(context, side.vectors(encoder), row_groups(rows, weights))


def write_item_vectors(context: BuildContext, encoder: str, n_items: int, lookup: Lookup) -> None:
    """Write an encoder's item vectors, holding only one row group in memory at a time.

    Args:
        context: The stage's inputs and output folder.
        encoder: The encoder's name, which decides the file's name.
        n_items: The number of items in the dataset.
        lookup: Returns the vectors of the given item indexes, with zeros for an item that has none.
    """

    def row_groups() -> Iterator[pl.DataFrame]:
        for start in range(0, n_items, tables.VECTORS_PER_GROUP):
            items = np.arange(start, min(n_items, start + tables.VECTORS_PER_GROUP))
            vectors = lookup(items)
            yield pl.DataFrame({ITEM_IDX: items, VECTOR: vectors, N_TAGS: vectors.any(axis=1).astype(np.int32)})

    tables.write_groups(context, ITEMS.vectors(encoder), row_groups())


def encoder_report(encoder: str, dimension: int, texts: int, seconds: float | None, **details: object) -> StageReport:
    """Return an encoder's entry under `encoders` in the manifest.

    Args:
        encoder: The encoder's name.
        dimension: The length of its vectors.
        texts: The number of texts that it encoded.
        seconds: How long that took, or None if it is not known.
        details: Further entries. The audit repeats the messages in a list called `warnings`.
    """
    seconds = None if seconds is None else round(seconds, 3)
    return {"encoders": {encoder: {"dimension": dimension, "texts": texts, "seconds": seconds, **details}}}
