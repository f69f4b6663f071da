"""The tags stage: profiles from one table of tags, for those who have no ratings."""

from dataclasses import replace

import polars as pl

from pipeline.config.recipe import Columns, Reading
from pipeline.config.schema import ITEM_ID, PROFILE_TAGS, SIDES, TAG, TIMESTAMP, TITLE, USER_ID
from pipeline.errors import RecmillError
from pipeline.ordering import indexed
from pipeline.progress import log
from pipeline.sources.catalog import CUSTOM, INTERACTION_ROWS, TAG_ROWS
from pipeline.sources.readers.custom.columns import check_names, header_of, listed
from pipeline.sources.tables.discovery import find_files
from pipeline.sources.tables.records import RecordReader
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, reading: Reading, columns: Columns) -> StageReport:
    files = find_files(context.inputs["source"], CUSTOM)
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
    tables.write(context, PROFILE_TAGS, tags)

    for side in SIDES:
        owned = tags.drop_nulls(side.id)
        ids, indexes = indexed(owned[side.id])
        index = ids.to_frame().with_row_index(side.idx)
        tables.write(context, side.index, index)
        tables.write(context, side.table, index.with_columns(pl.lit(None, pl.String).alias(TITLE)))
        tables.write(context, side.profiles, owned.select(indexes.alias(side.idx), TAG).unique().sort(side.idx, TAG))
    dropped = {**records.dropped, f"{TAG_ROWS}_empty": read.height - tags.height}
    return {"read": {"rows_in": records.rows_in, TAG_ROWS: tags.height}, "dropped": dropped}
