"""The read stage: any source to the same five tables, in an order that the files' own does not affect."""

import pkgutil
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pipeline import tables
from pipeline.progress import log
from pipeline.recipe import Reading
from pipeline.schema import (
    COLUMN_TYPES,
    FIELD,
    ITEM_ID,
    ITEMS,
    LABEL,
    RATING,
    RAW_INTERACTIONS,
    RAW_ITEMS,
    RAW_TAGS,
    SPLIT,
    TAG,
    TIMESTAMP,
    USER_ID,
    USERS,
    VALUE,
    Table,
)
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS
from pipeline.sources.discovery import find_files
from pipeline.sources.records import RecordReader
from pipeline.store.stage import Job, Report


@dataclass(frozen=True)
class RawTables:
    """Of the columns of `items` and `tags`, a reader gives those that its source has."""

    interactions: pl.DataFrame
    items: pl.DataFrame
    user_fields: pl.DataFrame
    item_fields: pl.DataFrame
    tags: pl.DataFrame = field(default_factory=pl.DataFrame)
    # What else the manifest should say of the reading.
    notes: Report = field(default_factory=dict)


def build(job: Job, release: str, reading: Reading, **reader_settings: Any) -> Report:
    records = RecordReader(find_files(job.inputs["source"], release), reading)
    raw: RawTables = pkgutil.resolve_name(records.files.layout.reader)(records, **reader_settings)

    rows = raw.interactions
    if TIMESTAMP in rows.columns and rows[TIMESTAMP].is_null().all():
        rows = rows.drop(TIMESTAMP)
    is_click_log = LABEL in rows.columns and rows[LABEL].min() == 0
    repeats = reading.repeats or ("keep" if is_click_log else "latest")
    interactions = in_pair_order(rows) if repeats == "keep" else latest_of_pairs(rows)
    tags = _completed(raw.tags, RAW_TAGS).filter(pl.col(TAG) != "").sort(TAG, TIMESTAMP)
    tables.write(job, RAW_INTERACTIONS, interactions)
    tables.write(job, RAW_ITEMS, tables.in_id_order(_completed(raw.items, RAW_ITEMS), ITEM_ID))
    tables.write(job, RAW_TAGS, tables.in_id_order(tags, USER_ID, ITEM_ID))
    for side, fields in ((USERS, raw.user_fields), (ITEMS, raw.item_fields)):
        tables.write(job, side.raw_fields, tables.in_id_order(fields.unique().sort(FIELD, VALUE), side.id))

    dropped = {
        **records.dropped,
        f"{INTERACTION_ROWS}_repeated_pair": rows.height - interactions.height,
        f"{TAG_ROWS}_empty": raw.tags.height - tags.height,
    }
    if any(dropped.values()):
        log.warning("read: left out %s", ", ".join(f"{count:,} {why}" for why, count in dropped.items() if count))
    return {
        "read": {
            "rows_in": records.rows_in,
            INTERACTION_ROWS: interactions.height,
            ITEM_ROWS: raw.items.height,
            TAG_ROWS: tags.height,
            "repeats": repeats,
            "repeats_kept": interactions.select((~tables.ends_run(USER_ID, ITEM_ID)).sum()).item(),
            **raw.notes,
        },
        "dropped": dropped,
    }


def in_pair_order(rows: pl.DataFrame) -> pl.DataFrame:
    order = [name for name in (USER_ID, ITEM_ID, SPLIT, TIMESTAMP, RATING, LABEL) if name in rows.columns]
    return rows.sort(order)


def latest_of_pairs(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each pair, sorted: its latest, and of those from the same time the highest.

    A pair in two of the source's own splits stays in both, for the audit to find.
    """
    same = [name for name in (USER_ID, ITEM_ID, SPLIT) if name in rows.columns]
    return in_pair_order(rows).filter(tables.ends_run(*same))


def _completed(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    kinds = {name: pl.String if COLUMN_TYPES[name] == "string" else pl.Int64 for name in table.columns}
    return pl.concat([pl.DataFrame(schema=kinds), rows], how="diagonal_relaxed").select(table.columns)
