"""The user's own tables: interactions, and perhaps users, items and tags."""

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import ITEM_ID, LABEL, RATING, SPLIT, TITLE, USER_ID, YEAR
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers import fields
from pipeline.sources.readers.custom.attributes import attribute_column, attribute_fields, field_name, kinds_of
from pipeline.sources.readers.custom.columns import Header, check_names, header_of, listed
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables import values
from pipeline.sources.tables.columns import Column, Notation, header_key
from pipeline.sources.tables.records import RecordReader
from pipeline.stages.imdb.titles import year_of


def read(records: RecordReader, columns: Columns, use_split: bool) -> RawTables:
    """`use_split` is false if the recipe makes its own split."""
    if records.files.passed_over:
        log.warning("read: not used, as no table has such a name: %s", listed(records.files.passed_over))
    headers = {table: header_of(records, table, columns) for table in records.files.members}
    check_names(headers, columns)
    for table, header in headers.items():
        _check_roles(records.files.describe(table), table, header)

    interactions = _interactions(records, headers[INTERACTION_ROWS], use_split)
    described, attributes, kinds = {}, {}, {}
    for table, id_column in ((USER_ROWS, USER_ID), (ITEM_ROWS, ITEM_ID)):
        found = kinds_of(records, table, headers[table], columns) if table in headers else {}
        wanted = [*headers[table].known.values()] if table in headers else [Column(id_column, ())]
        rows = records.read_by_id(table, [*wanted, *(attribute_column(*column) for column in found.items())])
        _warn_of_strangers(records, table, rows[id_column], interactions[id_column])
        described[table] = rows
        attributes[table] = fields.together(
            id_column, (attribute_fields(rows, id_column, *column, columns.list_separator) for column in found.items())
        )
        kinds[table] = {field_name(name): kind for name, kind in found.items()}
        if found:
            log.info("read: %s have %s", table, ", ".join(f"{name!r} as {kind}" for name, kind in found.items()))
    return RawTables(
        interactions=interactions,
        items=_dated(described[ITEM_ROWS]),
        user_fields=attributes[USER_ROWS],
        item_fields=attributes[ITEM_ROWS],
        tags=records.read(TAG_ROWS, [*headers[TAG_ROWS].known.values()]) if TAG_ROWS in headers else pl.DataFrame(),
        notes={"attribute_kinds": kinds},
    )


def _check_roles(place: str, table: str, header: Header) -> None:
    # Without their users, the tags of held-out pairs could not be kept out of the profiles.
    may_have_users = table == TAG_ROWS and USER_ID not in header.known and header.others
    if missing := header.missing or ([USER_ID] if may_have_users else []):
        found = f"its columns are {listed(header.names)}" if any(header.names) else "it is empty"
        ignore = "" if header.missing else ", or name the other columns in columns.ignore"
        raise RecmillError(
            f"{place} has no column {missing[0]}: {found}.\n"
            f"Begin it with a header that has one, or say which it is with --set columns.{missing[0]}=NAME{ignore}."
        )
    if RATING in header.known and LABEL in header.known:
        names = [header.known[role].headers[0] for role in (RATING, LABEL)]
        raise RecmillError(
            f"{place} has both ratings and labels, in {listed(names)}.\nName one of them in columns.ignore."
        )


def _interactions(records: RecordReader, header: Header, use_split: bool) -> pl.DataFrame:
    place = records.files.describe(INTERACTION_ROWS)
    wanted = [column for role, column in header.known.items() if use_split or role != SPLIT]
    unused = [*header.others, *(column.headers[0] for column in header.known.values() if column not in wanted)]
    is_bare = RATING not in header.known and LABEL not in header.known
    if is_bare:
        _refuse_unnamed_target(records, header)
    if unused:
        log.warning("read: %s has columns that are not used: %s", place, listed(unused))
    rows = records.read(INTERACTION_ROWS, wanted)
    return rows.with_columns(pl.lit(1, pl.Int8).alias(LABEL)) if is_bare else rows


def _refuse_unnamed_target(records: RecordReader, header: Header) -> None:
    """Ratings under a name of their own would otherwise all become positives."""
    for name in header.others:
        if header_key(name).endswith("id"):
            continue
        texts = records.sample(INTERACTION_ROWS, [*header.known.values()], name)
        texts = texts.filter(~values.is_missing(texts))
        point, comma = values.number_readings(texts).values()
        is_target = point.is_not_null() | comma.is_not_null() | values.label(texts, Notation()).is_not_null()
        if 2 * is_target.sum() > len(texts):
            raise RecmillError(
                f"{records.files.describe(INTERACTION_ROWS)} has no rating or label column, but {name!r} could be "
                "one.\nName it in columns.rating, columns.label or columns.timestamp, or in columns.ignore to make "
                "every row a positive."
            )


def _warn_of_strangers(records: RecordReader, table: str, described: pl.Series, used: pl.Series) -> None:
    ids = used.unique().cast(pl.String)
    strangers = ids.filter(~ids.is_in(described.implode()))
    if table in records.files.members and len(strangers):
        log.warning(
            "read: %s has no row for %d of the %d %s in the interactions, such as %r",
            *(records.files.describe(table), len(strangers), len(ids), table, strangers.min()),
        )


def _dated(items: pl.DataFrame) -> pl.DataFrame:
    stated = pl.col(YEAR).cast(pl.Int32).replace(0, None) if YEAR in items.columns else pl.lit(None, pl.Int32)
    titled = pl.col(TITLE).replace("", None) if TITLE in items.columns else pl.lit(None, pl.String)
    return items.with_columns(stated.fill_null(year_of(titled)).alias(YEAR), titled.alias(TITLE))
