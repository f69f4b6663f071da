"""Read any source into the same sorted tables. The order of the source's rows matters only to the list tasks."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import polars as pl

from pipeline.config.schema import (
    COLUMN_TYPES,
    FIELD,
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    LABEL,
    NANOSECOND,
    POSITION,
    RATING,
    RAW_INTERACTIONS,
    RAW_ITEMS,
    RAW_TAGS,
    SIDES,
    SPLIT,
    TAG,
    TIMESTAMP,
    USER_IDX,
    USERS,
    VALUE,
    Side,
    Table,
)
from pipeline.progress import log
from pipeline.sorting import factorize, is_last_in_run, sort_by_id, sort_by_index
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables.discovery import find_files
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages import tables
from pipeline.stages.read.stage import Columns, Reading, SourceSettings
from pipeline.store.stage import BuildContext, StageReport


def build(
    context: BuildContext,
    source: SourceSettings,
    columns: Columns | None = None,
    split: Mapping[str, Any] | None = None,
    keep_order: bool = False,
) -> StageReport:
    """Run the source's reader, and write its interactions, items, tags and fields.

    Args:
        context: The stage's inputs and output folder.
        source: The recipe's section.
        columns: The recipe's section. It is given only for a user's own tables.
        split: It is given along with `columns`. Its `kind` is None if the recipe ignores a split column.
        keep_order: Whether each row is an event in a history, as under the list tasks. Its position in the files is
            then recorded, and by default repeated pairs are kept.
    """
    reader = TableReader(find_files(context.inputs["source"], source.name), source.reading)
    read = pkgutil.resolve_name(reader.files.layout.reader)
    arguments = {} if split is None else {"columns": columns, "use_split": split["kind"] is not None}
    raw: RawTables = read(reader, **arguments)

    repeats, kept, repeats_kept = _write_interactions(context, raw.interactions, source.reading, keep_order)
    tags = _add_missing_columns(raw.tags, RAW_TAGS).filter(pl.col(TAG) != "")
    tables.write(context, RAW_ITEMS, sort_by_id(_add_missing_columns(raw.items, RAW_ITEMS), ITEM_ID))
    tables.write(context, RAW_TAGS, _sort_by_ids(tags, [USERS, ITEMS], TAG, TIMESTAMP))
    for side, fields in ((USERS, raw.user_fields), (ITEMS, raw.item_fields)):
        distinct = _sort_by_ids(fields, [side], FIELD, VALUE).filter(is_last_in_run(*fields.columns))
        tables.write(context, side.raw_fields, distinct)

    dropped = {
        **reader.dropped,
        f"{INTERACTION_ROWS}_repeated_pair": raw.interactions.height - kept,
        f"{TAG_ROWS}_empty": raw.tags.height - tags.height,
    }
    if any(dropped.values()):
        log.warning("read: left out %s", ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count))
    return {
        "read": {
            "rows_in": reader.rows_in,
            INTERACTION_ROWS: kept,
            ITEM_ROWS: raw.items.height,
            TAG_ROWS: tags.height,
            "repeats": repeats,
            "repeats_kept": repeats_kept,
            **raw.notes,
        },
        "dropped": dropped,
    }


def _write_interactions(
    context: BuildContext, rows: pl.DataFrame, reading: Reading, keep_order: bool
) -> tuple[str, int, int]:
    """Write the interactions and indexes. Return the rule for repeated pairs, the rows kept and the repeats kept."""
    if TIMESTAMP in rows.columns and rows[TIMESTAMP].is_null().all():
        rows = rows.drop(TIMESTAMP)
    # The only fractions may have been those of skipped rows.
    if NANOSECOND in rows.columns and not (rows[NANOSECOND] > 0).any():
        rows = rows.drop(NANOSECOND)
    if NANOSECOND in rows.columns:
        rows = rows.with_columns(pl.when(pl.col(TIMESTAMP).is_not_null()).then(pl.col(NANOSECOND).fill_null(0)))
    if keep_order:
        rows = rows.with_row_index(POSITION)
    if SPLIT in rows.columns:
        rows = rows.cast({SPLIT: tables.SPLITS})
    for side in SIDES:
        ids, indexes = factorize(rows[side.id])
        tables.write(context, side.raw_index, ids.to_frame().with_row_index(side.idx))
        rows = rows.drop(side.id).with_columns(indexes.alias(side.idx))
    order = [name for name in (USER_IDX, ITEM_IDX, SPLIT, TIMESTAMP, NANOSECOND, RATING, LABEL) if name in rows.columns]
    rows = sort_by_index(rows, *order)

    is_click_log = LABEL in rows.columns and rows[LABEL].min() == 0
    repeats = reading.repeats or ("keep" if is_click_log or keep_order else "latest")
    # A pair in two of the source's own splits stays in both, so that the audit finds it.
    pair = [name for name in (USER_IDX, ITEM_IDX, SPLIT) if name in order]
    if repeats == "first":
        rows = _earliest_last(rows, pair)
    if repeats != "keep":
        # Among a pair's rows with equal timestamps, the highest rating or label sorts last and is kept.
        rows = rows.filter(is_last_in_run(*pair))
    tables.write(context, RAW_INTERACTIONS, rows)
    return repeats, rows.height, rows.select((~is_last_in_run(USER_IDX, ITEM_IDX)).sum()).item()


def _earliest_last(rows: pl.DataFrame, pair: list[str]) -> pl.DataFrame:
    """Sort each pair's rows so that the earliest comes last. A click counts before a non-click, whatever its time."""
    times = (TIMESTAMP, NANOSECOND, POSITION)
    keys = [name for name in (*pair, LABEL, *times, RATING) if name in rows.columns]
    return rows.sort(keys, descending=[name in times for name in keys])


def _sort_by_ids(rows: pl.DataFrame, sides: list[Side], *then_by: str) -> pl.DataFrame:
    rows = rows.with_columns(factorize(rows[side.id])[1].alias(side.idx) for side in sides)
    return sort_by_index(rows, *(side.idx for side in sides), *then_by)


def _add_missing_columns(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Return the columns of `table`, with nulls for those that `rows` lacks."""
    kinds = {name: pl.String if COLUMN_TYPES[name] == "string" else pl.Int64 for name in table.columns}
    return pl.concat([pl.DataFrame(schema=kinds), rows], how="diagonal_relaxed").select(table.columns)
