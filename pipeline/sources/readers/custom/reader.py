"""Read a user's own tables: the interactions, and optionally users, items and tags."""

from collections.abc import Sequence

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import EVENT, ITEM_ID, LABEL, RATING, SPLIT, TITLE, USER_ID, WEIGHT, YEAR
from pipeline.errors import RecmillError
from pipeline.partitioned import COUNT, Partitioned, count_by
from pipeline.progress import log
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers.custom.columns import Header, check_column_settings, format_names, is_among, match_tables
from pipeline.sources.readers.custom.earlier_items import earlier_items_column, with_earlier_items
from pipeline.sources.readers.custom.optional_tables import passing_over_if_guessed, set_aside_tables
from pipeline.sources.readers.custom.side_tables import ID_OF, absent_side_table, read_side_table
from pipeline.sources.readers.custom.targets import possible_targets
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables.chunks import ChunkedTable
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.table_reader import TableReader, as_positives
from pipeline.stages.imdb.titles import extract_year


def read(
    reader: TableReader, columns: Columns, use_split: bool, text_columns: Sequence[str], is_log: bool, uses_tags: bool
) -> RawTables:
    """Read the tables of the `custom` source.

    Args:
        reader: The source's reader.
        columns: The recipe's column names and attribute kinds.
        use_split: Whether to read a split column. It is false if the recipe makes its own split.
        text_columns: Columns of the items that are ignored as attributes, but wanted as text.
        is_log: Whether the interactions are events, which may have types and weights, as under the list tasks.
        uses_tags: Whether to read the tags.
    """
    if reader.files.unused:
        log.warning(
            "read: these files are not used, because no table has such a name: %s", format_names(reader.files.unused)
        )
    names_set_aside, warnings = set_aside_tables(reader, columns, uses_tags)
    headers = match_tables(reader, columns, is_log)
    check_column_settings(reader, headers, columns, names_set_aside)
    for table, header in headers.items():
        _check_roles(reader.files.describe(table), table, header)

    interactions = _read_interactions(reader, headers[INTERACTION_ROWS], use_split, columns.ignore, is_log)
    sides = {table: absent_side_table(table) for table in ID_OF}
    for table in (table for table in ID_OF if table in headers):
        ids = interactions.counts(ID_OF[table])[ID_OF[table]].cast(pl.String)
        with passing_over_if_guessed(reader, table, warnings):
            sides[table] = read_side_table(reader, table, headers[table], columns, text_columns, ids)
    users, items = sides[USER_ROWS], sides[ITEM_ROWS]
    id_columns = {table: side.id_header for table, side in sides.items() if side.id_header}
    has_titles = TITLE in interactions.columns
    return RawTables(
        interactions=interactions.map(lambda rows: rows.drop(TITLE, strict=False)),
        items=add_year_and_title(
            _commonest_titles(interactions.partitions(reader.workspace)) if has_titles else items.rows
        ),
        user_fields=users.attributes,
        item_fields=items.attributes,
        item_texts=items.texts,
        tags=reader.read(TAG_ROWS, [*headers[TAG_ROWS].known.values()]) if TAG_ROWS in headers else pl.DataFrame(),
        notes={"attribute_kinds": {table: side.kinds for table, side in sides.items()}}
        | ({"id_columns": id_columns} if id_columns else {}),
        users=users.rows,
        warnings=warnings,
    )


def _commonest_titles(interactions: Partitioned[pl.DataFrame]) -> pl.DataFrame:
    """Give each item the title that most of its rows have, since a log also holds remarks and former names."""
    counts = count_by(interactions, ITEM_ID, TITLE).cast({ITEM_ID: pl.String, TITLE: pl.String})
    ordered = counts.sort(pl.col(TITLE) == "", -pl.col(COUNT), TITLE)
    return ordered.unique(ITEM_ID, keep="first").drop(COUNT)


def _check_roles(file_name: str, table: str, header: Header) -> None:
    """Raise if a table lacks a required column, or has both ratings and labels."""
    # Without their users, the tags of held-out pairs could not be kept out of the profiles.
    may_have_users = table == TAG_ROWS and USER_ID not in header.known and header.others
    if missing := header.missing or ([USER_ID] if may_have_users else []):
        found = f"its columns are {format_names(header.names)}" if any(header.names) else "it is empty"
        ignore = "" if header.missing else ", or name the other columns in columns.ignore"
        if table == INTERACTION_ROWS and len(missing) > 1:
            ignore = (
                ". If it has no header, name its columns in columns.names, or for lines of a user and that user's "
                "items use --set source.layout=sequences"
            )
        elif table == INTERACTION_ROWS:
            ignore = (
                ". If another table has it, as with orders and their lines, join the two first. In a database, "
                "source.interactions can be that query"
            )
        raise RecmillError(
            f"{file_name} has no column {missing[0]}: {found}.\n"
            f"Begin it with a header that has one, or say which it is with --set columns.{missing[0]}=NAME{ignore}."
        )
    if RATING in header.known and LABEL in header.known:
        names = [header.known[role].headers[0] for role in (RATING, LABEL)]
        raise RecmillError(
            f"{file_name} has both ratings and labels, in {format_names(names)}.\nName one of them in columns.ignore."
        )


def _read_interactions(
    reader: TableReader, header: Header, use_split: bool, ignored: Sequence[str], is_log: bool
) -> ChunkedTable:
    """Read the interactions. Without ratings or labels, every row is a positive."""
    file_name = reader.files.describe(INTERACTION_ROWS)
    wanted = [column for role, column in header.known.items() if use_split or role != SPLIT]
    if earlier_items := earlier_items_column(reader, header):
        wanted.append(earlier_items)
    condition = reader.part_reader(INTERACTION_ROWS, wanted).condition
    tested = condition.names if condition else []
    others = [
        name
        for name in header.others
        if not is_among(name, [*tested, *(earlier_items.headers if earlier_items else ())])
    ]
    unused = [*others, *(column.headers[0] for column in header.known.values() if column not in wanted)]
    is_implicit = RATING not in header.known and LABEL not in header.known
    # A log of types or quantities has other numbers too, such as prices.
    if is_implicit and not header.known.keys() & {EVENT, WEIGHT}:
        _check_for_unmapped_target(reader, list(header.known.values()), others, is_log)
    if unused:
        log.warning("read: %s has columns that are not used: %s", file_name, format_names(unused))
    rows = reader.read_interactions(wanted)
    if earlier_items:
        rows = with_earlier_items(reader, rows, earlier_items)
    expected = [*ignored, *tested, *(name for column in wanted for name in column.headers)]
    if new := {
        name: part for name, part in reader.new_columns[INTERACTION_ROWS].items() if not is_among(name, expected)
    }:
        log.warning(
            "read: from %s on, there are new columns, which are not used because the earlier rows lack them: %s. "
            "Name them in columns.ignore to end this warning.",
            next(iter(new.values())),
            format_names(list(new)),
        )
    return rows.map(as_positives) if is_implicit else rows


def _check_for_unmapped_target(
    reader: TableReader, known: Sequence[Column], unknown: Sequence[str], is_log: bool
) -> None:
    """Raise if an unknown column could hold ratings or labels. A list task needs neither, and so only warns."""
    if found := possible_targets(reader, known, unknown):
        message = (
            f"{reader.files.describe(INTERACTION_ROWS)} has no rating or label column, but {found[0]!r} could be "
            "one.\nName it in columns.rating, columns.label, columns.weight or columns.timestamp, or in "
            "columns.ignore to make every row a positive."
        )
        if not is_log:
            raise RecmillError(message)
        log.warning("read: %s", message)


def add_year_and_title(items: pl.DataFrame) -> pl.DataFrame:
    """Make empty titles null, and take a missing year from the title."""
    year = pl.col(YEAR).cast(pl.Int32).replace(0, None) if YEAR in items.columns else pl.lit(None, pl.Int32)
    title = pl.col(TITLE).replace("", None) if TITLE in items.columns else pl.lit(None, pl.String)
    return items.with_columns(year.fill_null(extract_year(title)).alias(YEAR), title.alias(TITLE))
