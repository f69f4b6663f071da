"""Sort and index large tables in little memory, by working on integer codes instead of strings."""

from itertools import pairwise

import polars as pl

# A sort by several columns takes many times the memory of its rows, so larger tables are sorted in partitions.
ROWS_IN_ONE_SORT, PARTITIONS = 1 << 21, 16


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


def factorize(ids: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return the sorted distinct ids, and each row's index among them. A null id counts as an empty string."""
    categories = ids.fill_null("").cast(pl.Categorical)
    distinct = sort_by_id(categories.unique().cast(pl.String).to_frame(), ids.name).to_series()
    indexes = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
    return distinct, map_codes(categories.to_physical(), distinct.cast(pl.Categorical).to_physical(), indexes)


def map_codes(codes: pl.Series, keys: pl.Series, values: pl.Series) -> pl.Series:
    """Replace each code by the value of the equal key, or by null if there is none.

    Codes and keys are small non-negative integers, so this is a lookup, which needs less memory than a join.
    """
    size = max(pl.select(pl.lit(series).max()).item() or 0 for series in (codes, keys)) + 1
    positions = pl.Series(dtype=pl.UInt32).clear(size).scatter(keys, pl.int_range(len(keys), eager=True))
    return values.gather(positions).gather(codes).alias(codes.name)


def is_last_in_run(*columns: str) -> pl.Expr:
    """Select the last row of each run of consecutive rows that are equal in `columns`."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in columns)
