"""The read stage: any source to the same tables, in an order that the files' own does not affect."""

import pkgutil
from typing import Any

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import (
    COLUMN_TYPES,
    FIELD,
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    LABEL,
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
from pipeline.ordering import ends_run, in_id_order, in_index_order, indexed
from pipeline.progress import log
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables.discovery import find_files
from pipeline.sources.tables.records import RecordReader
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, release: str, reading: Reading, **reader_settings: Any) -> StageReport:
    records = RecordReader(find_files(context.inputs["source"], release), reading)
    raw: RawTables = pkgutil.resolve_name(records.files.layout.reader)(records, **reader_settings)

    repeats, kept, repeats_kept = _write_interactions(context, raw.interactions, reading)
    tags = _completed(raw.tags, RAW_TAGS).filter(pl.col(TAG) != "")
    tables.write(context, RAW_ITEMS, in_id_order(_completed(raw.items, RAW_ITEMS), ITEM_ID))
    tables.write(context, RAW_TAGS, _by_ids(tags, [USERS, ITEMS], TAG, TIMESTAMP))
    for side, fields in ((USERS, raw.user_fields), (ITEMS, raw.item_fields)):
        tables.write(context, side.raw_fields, _by_ids(fields, [side], FIELD, VALUE).filter(ends_run(*fields.columns)))

    dropped = {
        **records.dropped,
        f"{INTERACTION_ROWS}_repeated_pair": raw.interactions.height - kept,
        f"{TAG_ROWS}_empty": raw.tags.height - tags.height,
    }
    if any(dropped.values()):
        log.warning("read: left out %s", ", ".join(f"{count:,} {why}" for why, count in dropped.items() if count))
    return {
        "read": {
            "rows_in": records.rows_in,
            INTERACTION_ROWS: kept,
            ITEM_ROWS: raw.items.height,
            TAG_ROWS: tags.height,
            "repeats": repeats,
            "repeats_kept": repeats_kept,
            **raw.notes,
        },
        "dropped": dropped,
    }


def _write_interactions(context: BuildContext, rows: pl.DataFrame, reading: Reading) -> tuple[str, int, int]:
    """Returns the rule for repeated pairs, how many rows it kept, and how many of those are repeats."""
    if TIMESTAMP in rows.columns and rows[TIMESTAMP].is_null().all():
        rows = rows.drop(TIMESTAMP)
    if SPLIT in rows.columns:
        rows = rows.cast({SPLIT: tables.SPLITS})
    for side in SIDES:
        ids, indexes = indexed(rows[side.id])
        tables.write(context, side.raw_index, ids.to_frame().with_row_index(side.idx))
        rows = rows.drop(side.id).with_columns(indexes.alias(side.idx))
    order = [name for name in (USER_IDX, ITEM_IDX, SPLIT, TIMESTAMP, RATING, LABEL) if name in rows.columns]
    rows = in_index_order(rows, *order)

    is_click_log = LABEL in rows.columns and rows[LABEL].min() == 0
    repeats = reading.repeats or ("keep" if is_click_log else "latest")
    if repeats != "keep":
        # Of a pair's rows from one time, the highest is last. A pair in two of the source's own splits stays in
        # both, for the audit to find.
        rows = rows.filter(ends_run(*(name for name in (USER_IDX, ITEM_IDX, SPLIT) if name in order)))
    tables.write(context, RAW_INTERACTIONS, rows)
    return repeats, rows.height, rows.select((~ends_run(USER_IDX, ITEM_IDX)).sum()).item()


def _by_ids(rows: pl.DataFrame, sides: list[Side], *further: str) -> pl.DataFrame:
    rows = rows.with_columns(indexed(rows[side.id])[1].alias(side.idx) for side in sides)
    return in_index_order(rows, *(side.idx for side in sides), *further)


def _completed(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    kinds = {name: pl.String if COLUMN_TYPES[name] == "string" else pl.Int64 for name in table.columns}
    return pl.concat([pl.DataFrame(schema=kinds), rows], how="diagonal_relaxed").select(table.columns)
