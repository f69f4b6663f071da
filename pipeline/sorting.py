"""Sort and index large tables in little memory, by working on integer codes instead of strings."""

from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

# A sort by several columns takes many times the memory of its rows, so larger tables are sorted in partitions.
ROWS_IN_ONE_SORT, PARTITIONS = 1 << 21, 16
# Integers are looked up in a table if it has at most so many slots for each of them. That is far quicker than hashing.
_SLOTS_PER_VALUE = 32


def sort_by_id(rows: pl.DataFrame, *id_columns: str) -> pl.DataFrame:
    """Sort by string ids, shorter ones first, which puts numeric ids in their natural order."""
    # Stable sorts by one key each, from the last to the first, take a fraction of the time of one sort by all.
    for name in reversed(id_columns):
        rows = rows.sort(name, maintain_order=True).sort(pl.col(name).str.len_bytes(), maintain_order=True)
    return rows


def sort_by_index(rows: pl.DataFrame, index: str, *then_by: str) -> pl.DataFrame:
    """Sort stably by the 0-based integer column `index`, and then by the columns `then_by`."""
    if rows.height <= ROWS_IN_ONE_SORT:
        return _sort_in_two_steps(rows, index, *then_by)
    count = rows.select(pl.col(index).max()).item() + 1
    edges = [partition * count // PARTITIONS for partition in range(PARTITIONS + 1)]
    partitions = (rows.filter(pl.col(index).is_between(low, high, closed="left")) for low, high in pairwise(edges))
    return pl.concat(_sort_in_two_steps(partition, index, *then_by) for partition in partitions)


def _sort_in_two_steps(rows: pl.DataFrame, index: str, *then_by: str) -> pl.DataFrame:
    # A sort by one integer is quick. The slow sort by all columns then compares only rows that lie close in memory.
    return rows.sort(index, maintain_order=True).sort(index, *then_by, maintain_order=True)


class IdIndex:
    """Gives each of the distinct strings `ids` its position among them."""

    def __init__(self, ids: pl.Series) -> None:
        self.ids = ids

    def __reduce__(self) -> tuple[type[Self], tuple[pl.Series]]:
        # The codes of categoricals mean nothing in another process.
        return type(self), (self.ids,)

    @cached_property
    def _lookup(self) -> tuple[pl.Series, pl.Series]:
        """Return the position by categorical code, and the categoricals, whose codes hold only while they exist."""
        categories = self.ids.cast(pl.Categorical)
        codes = categories.to_physical()
        positions = pl.zeros((pl.select(pl.lit(codes).max()).item() or 0) + 1, pl.Int32, eager=True)
        return positions.scatter(codes, pl.int_range(len(codes), dtype=pl.Int32, eager=True)), categories

    def positions_of(self, ids: pl.Series) -> pl.Series:
        """Return the position of each of these ids, which must all be in the index."""
        return self._lookup[0].gather(ids.cast(pl.Categorical).to_physical()).alias(ids.name)


def factorize(ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the sorted distinct ids, and each row's index among them. A null id counts as an empty string."""
    categories = ids.fill_null("").cast(pl.Categorical)
    distinct = sort_by_id(categories.unique().cast(pl.String).to_frame(), ids.name).to_series()
    return distinct, IdIndex(distinct).positions_of(categories)


def map_codes(codes: pl.Series, keys: pl.Series, values: pl.Series) -> pl.Series:
    """Replace each code by the value of the equal key, or by null if there is none.

    Codes and keys are integers in a narrow range, so this is a lookup, which needs less memory than a join.
    """
    lowest = pl.select(pl.min_horizontal(pl.lit(codes).min(), pl.lit(keys).min())).item() or 0
    codes, keys = codes - lowest, keys - lowest
    size = max(pl.select(pl.lit(series).max()).item() or 0 for series in (codes, keys)) + 1
    positions = pl.Series(dtype=pl.UInt32).clear(size).scatter(keys, pl.int_range(len(keys), eager=True))
    return values.gather(positions).gather(codes).alias(codes.name)


def is_dense(values: pl.Series) -> bool:
    """Return whether the values are integers or categoricals in a narrow range, and none is null."""
    codes = values.to_physical()
    if not codes.dtype.is_integer() or codes.dtype == pl.Int128 or codes.has_nulls() or codes.is_empty():
        return False
    lowest, highest = pl.select(lowest=pl.lit(codes).min(), highest=pl.lit(codes).max()).row(0)
    return bool(highest - lowest < _SLOTS_PER_VALUE * len(codes) and highest < 2**63)


def dictionary_encode(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the distinct values in any order, and each value's index among them."""
    if not is_dense(values):
        distinct = values.unique()
        numbers = pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
        return distinct, values.to_physical().replace_strict(distinct.to_physical(), numbers)
    slots = values.to_physical().to_numpy().astype(np.int64)
    slots -= slots.min()
    # The table first holds one more than some row of each value, and then the value's index.
    table = np.zeros(slots.max() + 1, np.uint32)
    table[slots] = np.arange(1, len(slots) + 1, dtype=np.uint32)
    used = np.flatnonzero(table)
    distinct = values.gather(table[used] - 1)
    table[used] = np.arange(len(used), dtype=np.uint32)
    return distinct, pl.Series(values.name, table[slots])


def to_arrow(rows: pl.DataFrame) -> pa.Table:
    """Convert a table to one Arrow chunk. polars' own conversion of categoricals takes several times as long."""
    rows = rows.rechunk()
    names = [name for name, dtype in rows.schema.items() if dtype == pl.Categorical and is_dense(rows[name])]
    table = rows.with_columns(pl.col(names).to_physical()).to_arrow()
    for name in names:
        distinct, indexes = dictionary_encode(rows[name])
        column = pa.DictionaryArray.from_arrays(indexes.to_arrow(), distinct.cast(pl.String).to_arrow(), safe=False)
        table = table.set_column(rows.get_column_index(name), name, column)
    return table


def is_last_in_run(*columns: str) -> pl.Expr:
    """Select the last row of each run of consecutive rows that are equal in `columns`."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in columns)
