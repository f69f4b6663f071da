"""Build tag profiles from a single table of tags, for users of recmill who have no interactions."""

from dataclasses import replace

import polars as pl

from pipeline.config.schema import ITEM_ID, PROFILE_TAGS, SIDES, TAG, TIMESTAMP, TITLE, USER_ID
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sorting import factorize
from pipeline.sources.catalog import CUSTOM, INTERACTION_ROWS, TAG_ROWS
from pipeline.sources.readers.custom.columns import check_column_settings, format_names, match_columns
from pipeline.sources.tables.discovery import find_files
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages import tables
from pipeline.stages.read.stage import Columns, SourceSettings
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, source: SourceSettings, columns: Columns) -> StageReport:
    """Write the tags, and the index, table and profiles of each side. Without item ids, each tag is its own item."""
    files = find_files(context.inputs["source"], CUSTOM, {})
    reader = TableReader(replace(files, parts={TAG_ROWS: files.parts[INTERACTION_ROWS]}), source.reading)
    place, header = reader.files.describe(TAG_ROWS), match_columns(reader, TAG_ROWS, columns)
    check_column_settings(reader, {TAG_ROWS: header}, columns)
    # Only the tag is required, unless the file has an unknown column, which may be the item id under another name.
    missing = [role for role in header.missing if role == TAG or header.others]
    if missing:
        role = missing[0]
        raise RecmillError(
            f"{place} has no column {role}: its columns are {format_names(header.names)}.\n"
            "Begin it with a header that has "
            f"one, say which it is with --set columns.{role}=NAME, or name the others in columns.ignore."
        )
    if header.others:
        log.warning("tags: %s has columns that are not used: %s", place, format_names(header.others))
    read = reader.read(TAG_ROWS, [*header.known.values()])
    tags = read.filter(pl.col(TAG) != "")
    if tags.is_empty():
        raise RecmillError(f"{place} holds no tags.\nCheck that it is complete.")
    defaults = {USER_ID: pl.lit(None, pl.String), ITEM_ID: pl.col(TAG), TIMESTAMP: pl.lit(None, pl.Int64)}
    tags = tags.with_columns(value.alias(name) for name, value in defaults.items() if name not in tags.columns)
    tags = tags.cast({USER_ID: pl.String, ITEM_ID: pl.String}).sort(PROFILE_TAGS.columns)
    tables.write(context, PROFILE_TAGS, tags)

    for side in SIDES:
        side_tags = tags.drop_nulls(side.id)
        ids, indexes = factorize(side_tags[side.id])
        index = ids.to_frame().with_row_index(side.idx)
        tables.write(context, side.index, index)
        tables.write(context, side.table, index.with_columns(pl.lit(None, pl.String).alias(TITLE)))
        tables.write(
            context, side.profiles, side_tags.select(indexes.alias(side.idx), TAG).unique().sort(side.idx, TAG)
        )
    dropped = {**reader.dropped, f"{TAG_ROWS}_empty": read.height - tags.height}
    return {"read": {"rows_in": reader.rows_in, TAG_ROWS: tags.height}, "dropped": dropped}
