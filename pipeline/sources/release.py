"""The read stage: any release to the same five tables, in an order that the files' own does not affect."""

import pkgutil
from dataclasses import dataclass
from typing import Literal

import polars as pl

from pipeline import tables
from pipeline.schema import (
    FIELD,
    ITEM_ID,
    ITEMS,
    RATING,
    RAW_ITEMS,
    RAW_RATINGS,
    RAW_TAGS,
    TAG,
    TIMESTAMP,
    USER_ID,
    USERS,
    VALUE,
)
from pipeline.sources.archive import Archive
from pipeline.sources.catalog import RELEASES
from pipeline.sources.records import RecordReader
from pipeline.store.stage import Job, Report


@dataclass(frozen=True)
class RawTables:
    ratings: pl.DataFrame
    items: pl.DataFrame
    tags: pl.DataFrame
    user_fields: pl.DataFrame
    item_fields: pl.DataFrame
    # Rows that the reader left out, by reason.
    dropped: dict[str, int]


def build(job: Job, release: str, encoding: str, bad_rows: Literal["error", "skip"]) -> Report:
    archive = Archive(job.inputs["source"], RELEASES[release])
    records = RecordReader(archive, encoding, bad_rows)
    raw: RawTables = pkgutil.resolve_name(RELEASES[release].reader)(archive, records)

    ratings = latest_ratings(raw.ratings)
    tags = raw.tags.filter(pl.col(TAG) != "").sort(TAG, TIMESTAMP)
    tables.write(job, RAW_RATINGS, ratings)
    tables.write(job, RAW_ITEMS, tables.in_id_order(raw.items, ITEM_ID))
    tables.write(job, RAW_TAGS, tables.in_id_order(tags, USER_ID, ITEM_ID))
    for side, fields in ((USERS, raw.user_fields), (ITEMS, raw.item_fields)):
        tables.write(job, side.raw_fields, tables.in_id_order(fields.unique().sort(FIELD, VALUE), side.id))
    return {
        "read": {"ratings": ratings.height, "items": raw.items.height, "tags": tags.height},
        "dropped": {
            **{f"{file.partition('.')[0]}_bad_row": count for file, count in records.skipped.items()},
            **raw.dropped,
            "ratings_repeated_pair": raw.ratings.height - ratings.height,
            "tags_empty": raw.tags.height - tags.height,
        },
    }


def latest_ratings(ratings: pl.DataFrame) -> pl.DataFrame:
    """One row for each pair, sorted: its latest rating, and of those given at the same time the highest."""
    ordered = ratings.sort(USER_ID, ITEM_ID, TIMESTAMP, RATING)
    last_of_pair = pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in (USER_ID, ITEM_ID))
    return ordered.filter(last_of_pair)
