"""Read a Parquet table that is in the order of its users as partitions, each with all the rows of some users."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from pipeline.config.schema import EVENT, SPLIT, USER_IDX
from pipeline.partitioned import Partitioned, Workspace

# These columns have few values, and are read as categoricals.
_CATEGORIES = (SPLIT, EVENT)
_ROWS_PER_BATCH = 1 << 20


def read_partitions(
    path: Path,
    workspace: Workspace,
    columns: Sequence[str] = (),
    increasing: Sequence[str] = (),
    types: Mapping[str, pl.DataType] | None = None,
) -> Partitioned[pl.DataFrame]:
    """Return a table's rows in order, as partitions.

    Args:
        path: The file. If it is out of order, as a folder under audit may be, it is one partition.
        workspace: How large the partitions are, and where they are computed.
        columns: If given, only those of them that the table has are read. Without USER_IDX among them, a user's rows
            may be in two partitions.
        increasing: Columns that rise from each row to the next in a file that is in order.
        types: The types to which columns are cast, if the table has them.
    """
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if name in columns or not columns]
        height, size = file.metadata.num_rows, workspace.partition_rows
        starts = list(range(0, height or 1, size))
        if len(starts) > 1 and USER_IDX in names:
            starts = _first_rows_of_partitions(file, size, increasing)
    return Partitioned(
        list(pairwise([*starts, height])), partial(_read_range, path, names, types or {}), workspace, names
    )


def read_users(path: Path, users: pl.Series) -> pl.DataFrame:
    """Read a table's rows from the lowest to the highest of `users`. Only the row groups that have any are opened."""
    lowest, highest = pl.select(lowest=pl.lit(users).min(), highest=pl.lit(users).max()).fill_null(0).row(0)
    with pq.ParquetFile(path) as file:
        column, groups = file.schema_arrow.get_field_index(USER_IDX), []
        for number in range(file.num_row_groups):
            known = file.metadata.row_group(number).column(column).statistics
            if not (known and known.has_min_max) or (known.min <= highest and known.max >= lowest):
                groups.append(number)
        return pl.DataFrame(file.read_row_groups(groups)).filter(pl.col(USER_IDX).is_between(lowest, highest))


def _first_rows_of_partitions(file: pq.ParquetFile, size: int, increasing: Sequence[str]) -> list[int]:
    """Return where each partition starts, which is at the first user after `size` rows of the one before."""
    starts, offset, previous = [0], 0, dict[str, int]()
    for batch in file.iter_batches(_ROWS_PER_BATCH, columns=[USER_IDX, *increasing]):
        steps = {}
        for values in pl.DataFrame(batch):
            if values.has_nulls() or not values.dtype.is_signed_integer():
                return [0]
            steps[values.name] = np.diff(values.to_numpy(), prepend=previous.get(values.name, -1))
            previous[values.name] = values[-1]
        if steps[USER_IDX].min() < 0 or any(steps[name].min() < 1 for name in increasing if name in steps):
            return [0]
        first_rows = offset + np.flatnonzero(steps[USER_IDX])
        while (found := np.searchsorted(first_rows, starts[-1] + size)) < len(first_rows):
            starts.append(int(first_rows[found]))
        offset += batch.num_rows
    return starts


def _read_range(
    path: Path, columns: list[str], types: Mapping[str, pl.DataType], rows: tuple[int, int]
) -> pl.DataFrame:
    """Read the rows from the first of two numbers up to the second."""
    start, stop = rows
    with pq.ParquetFile(path, read_dictionary=[name for name in _CATEGORIES if name in columns]) as file:
        edges = np.cumsum([0, *(file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))])
        groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
        table = file.read_row_groups(groups, columns).slice(start - edges[min(groups, default=0)], stop - start)
    return (
        pl.DataFrame(table).with_columns(pl.col(name).cast(types[name]) for name in types if name in columns).rechunk()
    )
