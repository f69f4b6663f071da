"""The tags stage: profiles from one table of tags, for those who have no ratings."""

from dataclasses import replace

import polars as pl

from pipeline import tables
from pipeline.errors import RecmillError
from pipeline.ordering import indexed
from pipeline.progress import log
from pipeline.recipe import Columns, Reading
from pipeline.schema import ITEM_ID, PROFILE_TAGS, SIDES, TAG, TIMESTAMP, TITLE, USER_ID
from pipeline.sources.catalog import CUSTOM, INTERACTION_ROWS, TAG_ROWS
from pipeline.sources.custom_columns import check_names, header_of, listed
from pipeline.sources.discovery import find_files
from pipeline.sources.records import RecordReader
from pipeline.store.stage import Job, Report


def build(job: Job, reading: Reading, columns: Columns) -> Report:
    files = find_files(job.inputs["source"], CUSTOM)
    records = RecordReader(replace(files, members={TAG_ROWS: files.members[INTERACTION_ROWS]}), reading)
    place, header = records.files.describe(TAG_ROWS), header_of(records, TAG_ROWS, columns)
    check_names({TAG_ROWS: header}, columns)
    # A further column may be the items, under a name of its own.
    for role in header.missing if header.others else {TAG} & {*header.missing}:
        raise RecmillError(
            f"{place} has no column {role}: its columns are {listed(header.names)}.\nBegin it with a header that has "
            f"one, say which it is with --set columns.{role}=NAME, or name the others in columns.ignore."
        )
    if header.others:
        log.warning("tags: %s has columns that are not used: %s", place, listed(header.others))
    read = records.read(TAG_ROWS, [*header.known.values()])
    tags = read.filter(pl.col(TAG) != "")
    if tags.is_empty():
        raise RecmillError(f"{place} holds no tags.\nCheck that it is complete.")
    absent = {USER_ID: pl.lit(None, pl.String), ITEM_ID: pl.col(TAG), TIMESTAMP: pl.lit(None, pl.Int64)}
    tags = tags.with_columns(value.alias(name) for name, value in absent.items() if name not in tags.columns)
    tags = tags.cast({USER_ID: pl.String, ITEM_ID: pl.String}).sort(PROFILE_TAGS.columns)
    tables.write(job, PROFILE_TAGS, tags)

    for side in SIDES:
        owned = tags.drop_nulls(side.id)
        ids, indexes = indexed(owned[side.id])
        index = ids.to_frame().with_row_index(side.idx)
        tables.write(job, side.index, index)
        tables.write(job, side.table, index.with_columns(pl.lit(None, pl.String).alias(TITLE)))
        tables.write(job, side.profiles, owned.select(indexes.alias(side.idx), TAG).unique().sort(side.idx, TAG))
    dropped = {**records.dropped, f"{TAG_ROWS}_empty": read.height - tags.height}
    return {"read": {"rows_in": records.rows_in, TAG_ROWS: tags.height}, "dropped": dropped}
