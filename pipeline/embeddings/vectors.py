"""What both encoders share: the profiles coming in, weighted means, and the three tables going out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array

from pipeline import tables
from pipeline.schema import N_TAGS, SIDES, TAG, TAG_VECTORS, VECTOR, Side
from pipeline.store.stage import Job

Matrix = NDArray[np.float32]


@dataclass(frozen=True)
class Profiles:
    # Distinct and sorted.
    tags: list[str]
    # For each index of a side, the positions of its tags in `tags`, in ascending order.
    members: dict[Side, list[list[int]]]


def read_profiles(job: Job) -> Profiles:
    pairs = {side: tables.read(job, side.profiles) for side in SIDES}
    tags = pl.concat(rows[TAG] for rows in pairs.values()).unique().sort().to_list()
    position = {tag: number for number, tag in enumerate(tags)}
    members: dict[Side, list[list[int]]] = {}
    for side, rows in pairs.items():
        members[side] = [[] for _ in range(tables.read(job, side.index).height)]
        for index, tag in rows.iter_rows():
            members[side][index].append(position[tag])
    return Profiles(tags, members)


def means(vectors: Matrix, groups: Sequence[Sequence[int]], weights: Sequence[Sequence[int]] | None = None) -> Matrix:
    """The mean of each group's rows of `vectors`, and zeros for an empty group."""
    starts = np.cumsum([0, *map(len, groups)])
    rows = np.fromiter(chain.from_iterable(groups), np.int64)
    amounts = np.fromiter(chain.from_iterable(weights), np.float32) if weights else np.ones(len(rows), np.float32)
    mixing = csr_array((amounts, rows, starts), shape=(len(groups), len(vectors)))
    return np.asarray(mixing @ vectors / np.maximum(mixing.sum(axis=1), 1)[:, None], np.float32)


def write_vectors(
    job: Job, encoder: str, profiles: Profiles, of_tags: Matrix, of_sides: dict[Side, Matrix], **tag_columns: object
) -> None:
    tables.write(job, TAG_VECTORS[encoder], pl.DataFrame({TAG: profiles.tags, VECTOR: of_tags, **tag_columns}))
    for side, vectors in of_sides.items():
        rows = pl.DataFrame({VECTOR: vectors, N_TAGS: [*map(len, profiles.members[side])]})
        tables.write(job, side.vectors(encoder), rows.with_row_index(side.idx))
