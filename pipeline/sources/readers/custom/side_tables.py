"""Read a user's own table of users or of items, and turn its columns into attributes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import ITEM_ID, TITLE, USER_ID
from pipeline.progress import log
from pipeline.sources.catalog import ITEM_ROWS, USER_ROWS
from pipeline.sources.readers import fields
from pipeline.sources.readers.custom.attributes import (
    LISTS,
    TEXT,
    attribute_column,
    attribute_fields,
    attribute_kinds,
    field_name,
    readable_names,
    whole_texts,
)
from pipeline.sources.readers.custom.columns import ROLES, Header, format_names, is_among, match_columns
from pipeline.sources.tables import values
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.table_reader import TableReader

ID_OF = {USER_ROWS: USER_ID, ITEM_ROWS: ITEM_ID}
# Another column replaces the id only if it has nearly all the interactions' ids, and the first choice has not.
_NEARLY_ALL, _CLEARLY_FEWER = 0.99, 0.9


@dataclass(frozen=True)
class SideTable:
    """Holds what a table of users or items comes to.

    Attributes:
        rows: A row for each id, with the columns that have roles.
        attributes: The (id, field, value, weight) rows.
        texts: The whole cells of the items' text columns, in the same form.
        kinds: The kind of each field.
        id_header: The name of the column of ids, if that is not the one that its name suggests.
    """

    rows: pl.DataFrame
    attributes: pl.DataFrame
    texts: pl.DataFrame
    kinds: dict[str, str] = field(default_factory=dict)
    id_header: str | None = None


def item_columns_as_read(columns: Columns, notes: Mapping[str, Any]) -> Columns:
    """Return the recipe's section with the items' id and lists as the manifest's "read" section records them."""
    lists = [name for name, kind in notes.get("attribute_kinds", {}).get(ITEM_ROWS, {}).items() if kind == LISTS]
    item_id = notes.get("id_columns", {}).get(ITEM_ROWS, columns.item_id)
    return columns.model_copy(update={ITEM_ID: item_id, "lists": tuple(lists)})


def absent_side_table(table: str) -> SideTable:
    """Return the result for a table that the source lacks."""
    none = fields.concat(ID_OF[table], [])
    return SideTable(none.select(ID_OF[table]), none, none)


def read_side_table(
    reader: TableReader, table: str, header: Header, columns: Columns, text_columns: Sequence[str], ids: pl.Series
) -> SideTable:
    """Read the table of users or of items.

    Args:
        reader: The source's reader.
        table: USER_ROWS or ITEM_ROWS.
        header: That table's columns.
        columns: The recipe's column names and attribute kinds.
        text_columns: Columns that are ignored as attributes, but wanted as text.
        ids: The distinct ids that the interactions have on this side.
    """
    id_column, by_name = ID_OF[table], header
    header = with_best_id(reader, table, by_name, columns, ids)
    kinds = attribute_kinds(reader, table, header, columns)
    if kinds:
        log.info("read: %s have %s", table, ", ".join(f"{name!r} as {kind}" for name, kind in kinds.items()))
    text_names = _text_names(header, kinds, text_columns) if table == ITEM_ROWS else []
    to_read = dict.fromkeys(text_names, TEXT) | kinds
    wanted = [attribute_column(name, kind, columns.list_separator) for name, kind in to_read.items()]
    rows = read_one_row_per_id(reader, table, [*header.known.values(), *wanted])
    return SideTable(
        rows,
        attribute_fields(rows, id_column, kinds),
        fields.concat(id_column, [whole_texts(rows, id_column, name) for name in text_names]),
        {field_name(name): kind for name, kind in kinds.items()},
        None if header is by_name else header.known[id_column].headers[0],
    )


def read_one_row_per_id(reader: TableReader, table: str, columns: Sequence[Column]) -> pl.DataFrame:
    """Read a table and keep the last row of each id, which is the first of `columns`.

    A column of lists that has one member on each row is in long form, and gets the members of all the id's rows.
    """
    rows, id_column = reader.read(table, columns), columns[0].name
    kept, n_used = rows.unique(id_column, keep="last", maintain_order=True), None
    lists = [name for name, dtype in rows.schema.items() if dtype == pl.List and kept.height < rows.height]
    if long_form := [name for name in lists if not (rows[name].list.len() > 1).any()]:
        members = rows.select(id_column, *(pl.col(name).list.first() for name in long_form)).unique(maintain_order=True)
        merged = members.group_by(id_column).agg(pl.all().drop_nulls().unique(maintain_order=True))
        kept = kept.drop(long_form).join(merged, on=id_column, maintain_order="left").select(rows.columns)
        n_used = members.height
    reader.dropped[f"{table}_repeated_id"] = rows.height - (n_used or kept.height)
    return kept


def _text_names(header: Header, kinds: dict[str, str], text_columns: Sequence[str]) -> list[str]:
    """Return the names of the items' columns whose cells are kept whole, for the items' texts."""
    others = [name for name in header.names if TITLE not in header.known or name != header.known[TITLE].headers[0]]
    return [name for name in others if kinds.get(name) == TEXT or is_among(name, text_columns)]


def with_best_id(reader: TableReader, table: str, header: Header, columns: Columns, ids: pl.Series) -> Header:
    """Return `header`, or another if the interactions' `ids` clearly refer to another column than its id.

    goodbooks-10k's books have `id` and `book_id`, and the `book_id` of its ratings means the former.
    """
    first, known = header.known[ID_OF[table]], list(header.known.values())
    others = [name for name in header.others if header_key(name) == "id" or is_among(name, ROLES[table][0].headers)]
    if not (others := readable_names(reader, table, known, others)):
        return header
    alternatives = [Column(f"column {n}", (n,), finish=values.without_float_suffix) for n in others]
    rows = reader.read(table, [*known, *alternatives])
    matches = {c.headers[0]: int(ids.is_in(rows[c.name].implode()).sum()) for c in (first, *alternatives)}
    name, best = first.headers[0], max(others, key=matches.__getitem__)
    is_clear = matches[best] >= _NEARLY_ALL * len(ids) and matches[name] < _CLEARLY_FEWER * len(ids)
    is_as_good = matches[best] >= max(1, matches[name]) and not rows[first.name].equals(rows[f"column {best}"])
    if is_clear or is_as_good:
        log.warning(
            "read: %s has the columns %s, which hold %s and %s of the %s %s in the interactions. It is joined on %r. "
            "If that is wrong, rename or remove that column.",
            *(reader.files.describe(table), format_names([name, best]), f"{matches[name]:,}", f"{matches[best]:,}"),
            *(f"{len(ids):,}", table, best if is_clear else name),
        )
    return match_columns(reader, table, columns.model_copy(update={first.name: best})) if is_clear else header
