"""Read any source into the same sorted tables. The order of the source's rows matters only to the list tasks."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from pipeline.config.schema import (
    COLUMN_TYPES,
    FIELD,
    ITEM_COLUMNS_FILE,
    ITEM_ID,
    ITEMS,
    RAW_ITEM_TEXTS,
    RAW_ITEMS,
    RAW_TAGS,
    SPLIT,
    TAG,
    TIMESTAMP,
    USERS,
    VALUE,
    Side,
    Table,
)
from pipeline.errors import RecmillError
from pipeline.partitioned import Workspace
from pipeline.progress import log
from pipeline.sorting import factorize, is_last_in_run, sort_by_id, sort_by_index
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS, ITEM_ROWS, OWN_TABLES, TAG_ROWS
from pipeline.sources.readers.custom.side_tables import item_columns_as_read
from pipeline.sources.readers.item_columns import source_item_columns
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.snapshots.local_tables import open_source
from pipeline.sources.tables.part_cache import PartCache
from pipeline.sources.tables.table_reader import TableReader
from pipeline.stages import tables
from pipeline.stages.read.interactions import write_interactions
from pipeline.stages.read.losses import log_rows_left_out, loss_warnings
from pipeline.stages.read.stage import (
    Columns,
    SourceSettings,
    fixed_columns_error,
)
from pipeline.store.stage import BuildContext, StageReport


def build(
    context: BuildContext,
    source: SourceSettings,
    parts_key: str,
    columns: Columns | None = None,
    split: Mapping[str, Any] | None = None,
    keep_order: bool = False,
    text: Mapping[str, Sequence[str]] | None = None,
    is_split_by_time: bool = False,
    uses_tags: bool = False,
) -> StageReport:
    """Run the source's reader, and write its interactions, items, tags and fields.

    Args:
        context: The stage's inputs and output folder.
        source: The recipe's section.
        parts_key: A hash of all that can shape how a partition is read, for the cache of parts.
        columns: The recipe's section. It is given only if the source may be a user's own tables.
        split: It is given only if the source may have a split of its own. Its `kind` is None if that is ignored.
        keep_order: Whether each row is an event in a history, as under the list tasks. Its position in the files is
            then recorded, and by default repeated pairs are kept.
        text: Its `columns` are the ignored columns of the items that are to be read as text.
        is_split_by_time: Whether a user's own pairs are split by time. Of bare pairs, the first row is then kept.
        uses_tags: Whether a later stage reads the tags. If not, a user's own are left unread.
    """
    columns = columns or Columns()
    with open_source(context.inputs, source) as files:
        cache = PartCache(context.cache, parts_key, context.hashes)
        reader = TableReader(files, source.reading, columns.names, cache, Workspace.of(context))
        use_split = split is not None and split["kind"] is not None
        raw = _run_reader(
            reader, source.name, columns, use_split, text["columns"] if text else (), keep_order, uses_tags
        )
        item_columns = source_item_columns(reader, item_columns_as_read(columns, raw.notes), raw.items)

    written = write_interactions(context, raw.interactions, source.repeats, keep_order, is_split_by_time)
    tags = _add_missing_columns(raw.tags, RAW_TAGS).filter(pl.col(TAG) != "")
    tables.write(context, RAW_ITEMS, sort_by_id(_add_missing_columns(raw.items, RAW_ITEMS), ITEM_ID))
    item_columns.write(context.out / ITEM_COLUMNS_FILE)
    context.rows[ITEM_COLUMNS_FILE] = item_columns.table.height
    item_texts = _add_missing_columns(raw.item_texts, RAW_ITEM_TEXTS)
    tables.write(context, RAW_ITEM_TEXTS, item_texts.sort(ITEM_ID, FIELD))
    tables.write(context, RAW_TAGS, _sort_by_ids(tags, [USERS, ITEMS], TAG, TIMESTAMP))
    for side, fields in ((USERS, raw.user_fields), (ITEMS, raw.item_fields)):
        distinct = _sort_by_ids(fields, [side], FIELD, VALUE).filter(is_last_in_run(*fields.columns))
        tables.write(context, side.raw_fields, distinct)

    dropped = {
        **reader.dropped,
        f"{INTERACTION_ROWS}_repeated_pair": raw.interactions.height - written.height,
        f"{TAG_ROWS}_empty": raw.tags.height - tags.height,
    }
    log_rows_left_out(dropped, reader)
    return {
        "read": {
            "rows_in": reader.rows_in,
            INTERACTION_ROWS: written.height,
            ITEM_ROWS: raw.items.height,
            TAG_ROWS: tags.height,
            "repeats": written.repeats,
            "repeats_kept": written.repeats_kept,
            "warnings": [*raw.warnings, *loss_warnings(reader, raw, written)],
            **raw.notes,
        },
        "dropped": dropped,
        **({"cache_entries": sorted(cache.used)} if cache.used else {}),
    }


def _run_reader(
    reader: TableReader,
    release: str,
    columns: Columns,
    use_split: bool,
    text_columns: Sequence[str],
    is_log: bool,
    uses_tags: bool,
) -> RawTables:
    """Read the tables with the reader of their layout. Without `use_split`, held-out files join the interactions."""
    files = reader.files
    read: Callable[..., RawTables] = pkgutil.resolve_name(files.layout.reader)
    if files.layout.reader == OWN_TABLES.reader:
        raw = read(reader, columns, use_split, text_columns, is_log, uses_tags)
    elif columns == Columns():
        raw = read(reader)
    else:
        raise fixed_columns_error(release)
    if unread := sorted(reader.files.parts.keys() - reader.rows_in.keys() - set(HELD_OUT_ROWS)):
        raise RecmillError(
            f"{release} has no table of {unread[0]}, so source.{unread[0]} cannot be read.\n"
            "Leave it out, or use the recipe custom."
        )
    if use_split or SPLIT not in raw.interactions.columns:
        return raw
    log.warning("read: the held-out files join the other rows, because split.kind makes a split of its own.")
    return replace(raw, interactions=raw.interactions.map(lambda rows: rows.drop(SPLIT)))


def _sort_by_ids(rows: pl.DataFrame, sides: list[Side], *then_by: str) -> pl.DataFrame:
    rows = rows.with_columns(factorize(rows[side.id])[1].alias(side.idx) for side in sides)
    return sort_by_index(rows, *(side.idx for side in sides), *then_by)


def _add_missing_columns(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Return the columns of `table`, with nulls for those that `rows` lacks."""
    kinds = {name: pl.String if COLUMN_TYPES[name] == "string" else pl.Int64 for name in table.columns}
    return pl.concat([pl.DataFrame(schema=kinds), rows], how="diagonal_relaxed").select(table.columns)
