"""Give the audit access to a dataset's manifest, to its smaller tables, and to one partition of its interactions."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from pipeline.config.schema import (
    INTERACTIONS,
    IS_TARGET,
    ITEM_IDX,
    ITEMS,
    NANOSECOND,
    SAMPLED,
    SEEN,
    SIDES,
    SPLIT,
    TAG_VECTORS,
    TERMS,
    TEST,
    TIMESTAMP,
    TRAIN,
    USER_IDX,
    VALID,
    VECTOR,
    Table,
)
from pipeline.config.task import is_sequential, predicts_lists
from pipeline.stages.parquet_partitions import read_users
from pipeline.stages.split.stage import TIME_KINDS

PAIR = [USER_IDX, ITEM_IDX]
PAIR_KEY = pl.col(USER_IDX).cast(pl.Int64) * 2**32 + pl.col(ITEM_IDX)
IS_HELD_OUT = pl.col(SPLIT) != TRAIN
SPLIT_ORDER = pl.when(pl.col(SPLIT) == TEST).then(2).when(pl.col(SPLIT) == VALID).then(1).otherwise(0).cast(pl.Int8)
_VECTORS_PER_BATCH = 1 << 13


def is_duplicated(rows: pl.DataFrame, key: pl.Expr) -> pl.Series:
    """Flag the rows whose `key` another row has too."""
    # Stored rows are in order, and sorting those takes a fraction of the time and memory of hashing them.
    keys = rows.select(key).to_series()
    ordered = keys.sort()
    return keys.is_in(ordered.filter(ordered == ordered.shift()).implode())


def repeats_of_earlier_splits(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the held-out rows whose pair is in an earlier split too."""
    return rows.filter(SPLIT_ORDER.min().over(PAIR) < SPLIT_ORDER)


def rows_after_a_later_split(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of a list dataset that follow a row of the same user in a later split."""
    is_same_user = pl.col(USER_IDX) == pl.col(USER_IDX).shift()
    return rows.filter(is_same_user, SPLIT_ORDER.diff() < 0)


class AuditedFiles:
    """This class reads the dataset under audit, whether it is published already or about to be.

    Args:
        files: The path of each file, by its name in the dataset folder.
        manifest: The dataset's manifest, or the merged reports that will become it.
    """

    def __init__(self, files: Mapping[str, Path], manifest: Mapping[str, Any]) -> None:
        self.files, self.manifest, self.recipe = files, manifest, manifest["recipe"]

    def __contains__(self, table: Table) -> bool:
        return table.file in self.files

    def read(self, table: Table) -> pl.DataFrame:
        """Read a table without its vectors, which can take gigabytes."""
        with pq.ParquetFile(self.files[table.file]) as file:
            return pl.DataFrame(file.read([name for name in file.schema_arrow.names if name != VECTOR]))

    def vector_batches(self, table: Table) -> Iterator[pl.Series]:
        """Yield a table's vectors in batches of bounded size."""
        with pq.ParquetFile(self.files[table.file]) as file:
            for batch in file.iter_batches(_VECTORS_PER_BATCH, columns=[VECTOR]):
                yield pl.Series(batch[VECTOR])

    @cached_property
    def columns(self) -> list[str]:
        """Return the names of the interactions' columns."""
        with pq.ParquetFile(self.files[INTERACTIONS.file]) as file:
            return list(file.schema_arrow.names)

    @property
    def split_kind(self) -> str:
        """Return the kind of split that was used, which is `given` for the source's own."""
        return str(self.manifest["split"]["kind"])

    @property
    def has_lists(self) -> bool:
        """Return whether the dataset is for a list task. The recipes of release 0.1.0 have no task."""
        return predicts_lists(self.recipe.get("task", "auto"))

    @property
    def is_sequential(self) -> bool:
        """Return whether the dataset's models predict the next item."""
        return is_sequential(self.recipe.get("task", "auto"))

    @property
    def is_split_by_timestamps(self) -> bool:
        """Return whether the split goes by timestamps. Under the list tasks, it may go by the order of the file."""
        return self.split_kind in TIME_KINDS and (TIMESTAMP in self.columns or not self.has_lists)

    @property
    def time_columns(self) -> list[str]:
        """Return the names of the interactions' columns that hold their time, with the coarser one first."""
        return [name for name in (TIMESTAMP, NANOSECOND) if name in self.columns]

    @property
    def tag_encoders(self) -> list[str]:
        """Return the names of the encoders that embedded the dataset's tags and profiles."""
        return [name for name, table in TAG_VECTORS.items() if table in self]

    @property
    def item_encoders(self) -> list[str]:
        """Return the names of the other encoders, which have only item vectors."""
        return [name for name in ITEMS.encoders(self.files) if name not in self.tag_encoders]

    @property
    def vector_tables(self) -> list[Table]:
        """Return every table that has vectors."""
        tables = [table for table in (*TAG_VECTORS.values(), TERMS) if table in self]
        return tables + [side.vectors(encoder) for side in SIDES for encoder in side.encoders(self.files)]

    def with_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the user and item ids that belong to the indexes in `rows`."""
        for side in SIDES:
            if side.idx in rows.columns and side.id not in rows.columns:
                rows = rows.join(self.read(side.table).select(side.idx, side.id), on=side.idx, how="left")
        return rows

    def with_indexes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the user and item indexes that belong to the ids in `rows`. An unknown id gets null."""
        for side in SIDES:
            rows = rows.join(self.read(side.table).select(side.idx, side.id), on=side.id, how="left")
        return rows


class AuditedPartition(AuditedFiles):
    """This class adds `rows`, which are all the interactions of some users, sampled negatives included."""

    def __init__(self, files: Mapping[str, Path], manifest: Mapping[str, Any], rows: pl.DataFrame) -> None:
        super().__init__(files, manifest)
        self.rows, self.columns = rows, rows.columns

    @cached_property
    def observed(self) -> pl.DataFrame:
        """Return the rows that came from the source."""
        return self.rows.filter(~pl.col(SAMPLED)) if SAMPLED in self.columns else self.rows

    @cached_property
    def is_repeated(self) -> pl.Series:
        """Flag the rows whose pair another row has too."""
        return is_duplicated(self.rows, PAIR_KEY)

    @cached_property
    def repeats(self) -> pl.DataFrame:
        """Return the held-out rows whose pair is in an earlier split too."""
        return repeats_of_earlier_splits(self.rows.filter(self.is_repeated))

    @cached_property
    def repeated_targets(self) -> pl.DataFrame:
        """Return the `repeats` that there would be if only the rows that evaluation counts existed."""
        if IS_TARGET not in self.columns:
            return self.repeats
        return repeats_of_earlier_splits(self.rows.filter(self.is_repeated, IS_TARGET))

    def read_seen(self) -> pl.DataFrame:
        """Read the seen pairs of these users."""
        return read_users(self.files[SEEN.file], self.rows[USER_IDX])
