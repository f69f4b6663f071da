"""Work on a table one partition at a time, in this process or on the workers of a cluster.

A step that needs only one user's rows is mapped over the partitions. A step that needs all rows maps a summary over
them, such as counts, and combines the summaries. A small table is a single partition, which stays in memory.
"""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.config.schema import USER_IDX
from pipeline.errors import RecmillError
from pipeline.sorting import dictionary_encode, is_dense, to_arrow
from pipeline.store.stage import BuildContext, Workers

# Sorting and joining take a few hundred bytes a row, so a partition of this size needs about half a gigabyte.
PARTITION_ROWS = 1 << 21
PARTITION_ROWS_VARIABLE = "RECMILL_PARTITION_ROWS"
COUNT = "count"

Value = TypeVar("Value", covariant=True)
Result = TypeVar("Result")
Loader = Callable[[], pl.DataFrame]


def _partition_rows() -> int:
    text = os.environ.get(PARTITION_ROWS_VARIABLE) or str(PARTITION_ROWS)
    if not (text.isascii() and text.isdigit() and int(text)):
        raise RecmillError(
            f"{PARTITION_ROWS_VARIABLE} must be a whole number of at least 1, got {text!r}.\nChange it, or unset it."
        )
    return int(text)


@dataclass(frozen=True)
class Workspace:
    """Says how large partitions are, where they are computed, and where they wait. None of this changes a result.

    Attributes:
        scratch: The folder for rows that are spilled to disk. Without one, all rows stay in memory.
        workers: What computes the partitions.
        partition_rows: About how many rows a partition has. It has more if one user has.
    """

    scratch: Path | None = None
    workers: Workers = field(default_factory=Workers)
    partition_rows: int = field(default_factory=_partition_rows)

    @classmethod
    def of(cls, context: BuildContext) -> Self:
        """Return the workspace of a stage's build."""
        return cls(context.scratch, context.workers)

    def new_file(self) -> Path:
        """Return a path in the scratch folder that no other task has, not even another attempt at the same one."""
        assert self.scratch
        self.scratch.mkdir(exist_ok=True)
        return self.scratch / f"{uuid.uuid4().hex}.arrow"

    def spill(self, rows: pl.DataFrame) -> Loader:
        """Write rows to the scratch folder, and return a function that reads them on any worker."""
        path, table = self.new_file(), to_arrow(rows)
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table)
        return partial(_read_spilled, path)


def _read_spilled(path: Path) -> pl.DataFrame:
    with pa.OSFile(str(path)) as source:
        return pl.DataFrame(pa.ipc.open_file(source).read_all())


def pack_tables(result: Any) -> Any:
    """Convert a table, or those in a tuple, to Arrow, whose buffers travel between workers without being copied."""
    if type(result) is tuple:
        return tuple(map(pack_tables, result))
    return to_arrow(result) if isinstance(result, pl.DataFrame) else result


def unpack_tables(result: Any) -> Any:
    """Undo `pack_tables`."""
    if type(result) is tuple:
        return tuple(map(unpack_tables, result))
    return pl.DataFrame(result) if isinstance(result, pa.Table) else result


def _identity(value: Any) -> Any:
    return value


class Partitioned(Generic[Value]):
    """Holds one value for each partition, usually its rows. Iterating computes the values, and yields them in order.

    Several partitions are lazy, and are computed again by each iteration. A single one is computed at once and kept.
    Functions are pickled for a cluster, so they should refer to nothing large that they do not need.

    Args:
        sources: What `load` needs for each partition. There is at least one.
        load: Returns a partition's value, given its source. By default the sources are the values.
        workspace: Where the partitions are computed and spilled.
        columns: The names of the columns, if they are known without computing a partition.

    >>> ratings = Partitioned([pl.DataFrame({"rating": [4, 2]}), pl.DataFrame({"rating": [5]})])
    >>> sum(ratings.map(lambda rows: rows.filter(pl.col("rating") > 3)).map(len))
    2
    """

    def __init__(
        self,
        sources: Sequence[Any],
        load: Callable[[Any], Value] = _identity,
        workspace: Workspace | None = None,
        columns: list[str] | None = None,
    ) -> None:
        self._sources: Sequence[Any] = [load(sources[0])] if len(sources) == 1 else sources
        self._load: Callable[[Any], Value] = _identity if len(sources) == 1 else load
        self.workspace, self._columns = workspace or Workspace(), columns

    def __len__(self) -> int:
        return len(self._sources)

    def __iter__(self) -> Iterator[Value]:
        if self._load is _identity:
            return iter(self._sources)
        return self.workspace.workers.map(self._load, self._sources)

    def map(self, function: Callable[..., Result], *others: "Partitioned[Any]") -> "Partitioned[Result]":
        """Apply `function` to each partition's value, with the same partition's values of `others` as well."""
        loads = [each._load for each in (self, *others)]
        sources = list(zip(self._sources, *(other._sources for other in others), strict=True))
        return Partitioned(sources, partial(_load_and_apply, function, loads), self.workspace)

    @property
    def columns(self: "Partitioned[pl.DataFrame]") -> list[str]:
        """Return the names of the columns, which all partitions share."""
        if self._columns is None:
            self._columns = self._load(self._sources[0]).columns
        return self._columns

    def persist(self: "Partitioned[pl.DataFrame]") -> "Partitioned[pl.DataFrame]":
        """Compute the partitions once and spill them, for a step that goes over them many times."""
        if len(self) == 1 or not self.workspace.scratch:
            return self
        return Partitioned(list(self.map(self.workspace.spill)), lambda load: load(), self.workspace)

    def first_row(self: "Partitioned[pl.DataFrame]") -> pl.DataFrame:
        """Return a table of the first row, or of none. The partitions after that row's are not computed."""
        first: pl.DataFrame
        for first in self.map(lambda rows: rows.head(1)):
            if first.height:
                break
        return first


def _load_and_apply(
    function: Callable[..., Result], loads: Sequence[Callable[[Any], Any]], sources: Sequence[Any]
) -> Result:
    return function(*(load(source) for load, source in zip(loads, sources, strict=True)))


def group_sums(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Return, for each value of the `keys`, the 64-bit sums of the other columns, which hold counts or flags."""
    summed = pl.exclude(keys).cast(pl.Int64)
    if len(keys) > 1 or not is_dense(rows[keys[0]]):
        return rows.group_by(keys).agg(summed.sum())
    distinct, indexes = dictionary_encode(rows[keys[0]])
    terms = rows.select(pl.exclude(keys).cast(pl.Float64).fill_null(0))
    sums = {column.name: np.bincount(indexes.to_numpy(), column.to_numpy()).astype(np.int64) for column in terms}
    return distinct.to_frame().with_columns(**sums)


class GroupedSums:
    """Adds up tables that each have one row for a value of the `keys`, in time that is linear in their rows."""

    def __init__(self, *keys: str) -> None:
        self._keys, self._tables = keys, list[pl.DataFrame]()

    def add(self, table: pl.DataFrame) -> None:
        """Add a table, all of whose columns but the keys are summed."""
        self._tables.append(table)
        # Merging each table as it comes would go over all the keys each time.
        if sum(map(len, self._tables)) > 2 * self._tables[0].height:
            self.total()

    def total(self) -> pl.DataFrame:
        """Return the sums, in any order."""
        if len(self._tables) > 1:
            self._tables = [group_sums(pl.concat(self._tables), *self._keys)]
        return self._tables[0]


def sum_by(tables: Iterable[pl.DataFrame], *keys: str) -> pl.DataFrame:
    """Add up tables as `GroupedSums` does."""
    sums = GroupedSums(*keys)
    for table in tables:
        sums.add(table)
    return sums.total()


def value_counts(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Return the COUNT of rows for each value of the `keys`."""
    return group_sums(rows.select(keys).with_columns(pl.lit(1, pl.Int8).alias(COUNT)), *keys)


def count_by(rows: Partitioned[pl.DataFrame], *keys: str) -> pl.DataFrame:
    """Return the `value_counts` of all partitions together."""
    return sum_by(rows.map(lambda partition: value_counts(partition, *keys)), *keys)


def shuffle_by_user(chunks: Partitioned[pl.DataFrame], rows_per_user: NDArray[np.int64]) -> Partitioned[pl.DataFrame]:
    """Regroup rows so that each partition has all the rows of a range of users, in the order that they had.

    Args:
        chunks: The rows, divided in any way. No chunk is empty.
        rows_per_user: The (users,) number of rows of each USER_IDX.
    """
    if len(chunks) == 1:
        return chunks
    workspace = chunks.workspace
    # A user belongs to the partition in which its first row falls. One with many rows leaves numbers unused.
    numbers = (rows_per_user.cumsum() - rows_per_user) // workspace.partition_rows
    partition_of_user = np.cumsum(np.diff(numbers, prepend=0) > 0)
    count = int(partition_of_user[-1]) + 1
    # numpy sorts integers of up to 16 bits by radix.
    partition_of_user = partition_of_user.astype(np.min_scalar_type(count))
    files = list(chunks.map(partial(_write_pieces, partition_of_user, workspace)))
    return Partitioned(range(count), partial(_read_pieces, files), workspace)


def _write_pieces(partition_of_user: NDArray[np.integer], workspace: Workspace, rows: pl.DataFrame) -> Path:
    """Spill a chunk as one file, which has a record batch for each partition."""
    partitions = partition_of_user[rows[USER_IDX].to_numpy()]
    sizes = np.bincount(partitions, minlength=int(partition_of_user[-1]) + 1)
    [batch] = to_arrow(rows[np.argsort(partitions, kind="stable")]).to_batches()
    path = workspace.new_file()
    with pa.ipc.new_file(path, batch.schema) as writer:
        for start, size in zip(sizes.cumsum() - sizes, sizes, strict=True):
            writer.write_batch(batch.slice(start, size))
    return path


def _read_pieces(files: Sequence[Path], partition: int) -> pl.DataFrame:
    pieces = []
    for path in files:
        with pa.OSFile(str(path)) as source:
            pieces.append(pa.ipc.open_file(source).get_batch(partition))
    return pl.DataFrame(pa.Table.from_batches(pieces)).rechunk()
