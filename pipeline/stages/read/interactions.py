"""Index the interactions' ids, sort the rows by user and item, and drop repeated pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import polars as pl

from pipeline.config.schema import (
    EVENT,
    ITEM_ID,
    ITEM_IDX,
    LABEL,
    NANOSECOND,
    POSITION,
    RATING,
    RAW_INTERACTIONS,
    SIDES,
    SPLIT,
    TIMESTAMP,
    USER_ID,
    USER_IDX,
    USERS,
    WEIGHT,
    Side,
)
from pipeline.errors import RecmillError
from pipeline.partitioned import COUNT, Partitioned, Workspace, shuffle_by_user, value_counts
from pipeline.sorting import IdIndex, is_last_in_run, sort_by_id, sort_by_index
from pipeline.sources.tables.chunks import ChunkedTable
from pipeline.stages import tables
from pipeline.store.stage import BuildContext

# Each says whether some row has such a value.
_HAS_VALUE = {
    TIMESTAMP: pl.col(TIMESTAMP).is_not_null().any(),
    NANOSECOND: (pl.col(NANOSECOND) > 0).any(),
    LABEL: (pl.col(LABEL) == 0).any(),
}


@dataclass(frozen=True)
class WrittenInteractions:
    """Describes the interactions that were written.

    Attributes:
        repeats: Which row of a repeated pair was kept, as in source.repeats.
        height: The number of rows kept.
        repeats_kept: The number of those that repeat a pair.
        all_rows: The rows with their indexes, before any repeat was dropped.
        indexes: The ids of the users and of the items.
    """

    repeats: str
    height: int
    repeats_kept: int
    all_rows: Partitioned[pl.DataFrame]
    indexes: Mapping[Side, IdIndex]

    def commonest_pair(self) -> pl.DataFrame:
        """Return the ids and the COUNT of the pair that had the most rows."""
        indexes = self.indexes

        def commonest(counts: pl.DataFrame) -> pl.DataFrame:
            return counts.filter(pl.col(COUNT) == pl.max(COUNT)).sort(USER_ID, ITEM_ID).head(1)

        def count_pairs(rows: pl.DataFrame) -> pl.DataFrame:
            counts = value_counts(rows, USER_IDX, ITEM_IDX)
            return counts.with_columns(index.ids.gather(counts[side.idx]) for side, index in indexes.items())

        return commonest(pl.concat(self.all_rows.map(count_pairs).map(commonest)))


def write_interactions(
    context: BuildContext, source: ChunkedTable, repeats: str | None, keep_order: bool, is_split_by_time: bool
) -> WrittenInteractions:
    """Write the interactions and the raw indexes. `repeats` is source.repeats, and the rest is as in the builder."""
    counts = {side: sort_by_id(source.counts(side.id).cast({side.id: pl.String}), side.id) for side in SIDES}
    indexes = {side: IdIndex(counts[side][side.id]) for side in SIDES}
    for side in SIDES:
        tables.write(context, side.raw_index, counts[side].with_row_index(side.idx))
    first_positions = Partitioned[int]([0, *accumulate(source.heights[:-1])])
    chunks = source.partitions(Workspace.of(context)).map(partial(index_rows, indexes, keep_order), first_positions)
    rows = shuffle_by_user(chunks, counts[USERS][COUNT].to_numpy())

    tests = {name: test for name, test in _HAS_VALUE.items() if name in source.columns}
    has_value = {name for found in rows.map(lambda own: own.select(**tests)) for name in tests if found[name].item()}
    repeats = repeats or _default_for_repeats(source.columns, LABEL in has_value, keep_order, is_split_by_time)
    if repeats != "keep" and (EVENT in source.columns or WEIGHT in source.columns):
        raise RecmillError(
            f"source.repeats={repeats} keeps one row of each pair, but the events of a log with types or weights add "
            "up.\nLeave it out. To measure only new items, set events.repeats=false."
        )
    # The only fractions may have been those of skipped rows.
    unused = {TIMESTAMP, NANOSECOND} - has_value
    repeats_kept = 0
    with tables.writing(context, RAW_INTERACTIONS) as append:
        for kept in rows.map(lambda own: sort_pairs(own.drop(unused, strict=False), repeats)):
            append(kept)
            repeats_kept += kept.select((~is_last_in_run(USER_IDX, ITEM_IDX)).sum()).item()
    return WrittenInteractions(repeats, context.rows[RAW_INTERACTIONS.file], repeats_kept, rows, indexes)


def index_rows(
    indexes: Mapping[Side, IdIndex], keep_order: bool, rows: pl.DataFrame, first_position: int
) -> pl.DataFrame:
    """Replace the ids by their indexes. With `keep_order`, number the rows from `first_position`."""
    if keep_order:
        rows = rows.with_columns(pl.int_range(first_position, first_position + rows.height).alias(POSITION))
    if SPLIT in rows.columns:
        rows = rows.cast({SPLIT: tables.SPLITS})
    positions = (index.positions_of(rows[side.id]).alias(side.idx) for side, index in indexes.items())
    return rows.with_columns(positions).drop(USER_ID, ITEM_ID)


def sort_pairs(rows: pl.DataFrame, repeats: str) -> pl.DataFrame:
    """Sort by user and item, and keep all rows of a pair or its `first` or `latest`, as `repeats` says."""
    if NANOSECOND in rows.columns:
        rows = rows.with_columns(pl.when(pl.col(TIMESTAMP).is_not_null()).then(pl.col(NANOSECOND).fill_null(0)))
    order = [name for name in (USER_IDX, ITEM_IDX, SPLIT, TIMESTAMP, NANOSECOND, RATING, LABEL) if name in rows.columns]
    rows = sort_by_index(rows, *order)
    # A pair in two of the source's own splits stays in both, so that the audit finds it.
    pair = [name for name in (USER_IDX, ITEM_IDX, SPLIT) if name in order]
    if repeats == "first":
        rows = _earliest_last(rows, pair)
    # Among a pair's rows with equal timestamps, the highest rating or label sorts last and is kept.
    return rows if repeats == "keep" else rows.filter(is_last_in_run(*pair))


def _default_for_repeats(columns: list[str], is_click_log: bool, keep_order: bool, is_split_by_time: bool) -> str:
    """Return the value of source.repeats that suits these interactions."""
    if is_click_log or keep_order:
        return "keep"
    # A new rating replaces the old one, but a purchase that is made again must not leave the training period.
    return "first" if is_split_by_time and RATING not in columns else "latest"


def _earliest_last(rows: pl.DataFrame, pair: list[str]) -> pl.DataFrame:
    """Sort each pair's rows so that the earliest comes last. A click counts before a non-click, whatever its time."""
    times = (TIMESTAMP, NANOSECOND, POSITION)
    keys = [name for name in (*pair, LABEL, *times, RATING) if name in rows.columns]
    return rows.sort(keys, descending=[name in times for name in keys])
