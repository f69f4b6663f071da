"""Turn the extra columns of a user's own tables into attributes of four kinds: categories, lists, numbers and text."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import ID_FIELD, TITLE
from pipeline.progress import log
from pipeline.sources.readers import fields
from pipeline.sources.readers.custom import attribute_hints
from pipeline.sources.readers.custom.columns import Header, as_one_text, format_names
from pipeline.sources.tables import recbole, values
from pipeline.sources.tables.arrow import is_readable
from pipeline.sources.tables.columns import Column, TextFormat
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.table_reader import TableReader

CATEGORIES, LISTS, NUMBERS, TEXT = "categories", "lists", "numbers", "text"
# A column is inferred to be text if most of its cells have at least this many words.
MIN_TEXT_WORDS = 5

_KIND_OF_RECBOLE_TYPE = {recbole.TOKEN: CATEGORIES, recbole.TOKEN_SEQ: LISTS, recbole.FLOAT: NUMBERS}
_BOOLEANS = ("true", "false", "")
_BRACKETED = r"(?s)^\[.*\]$"
_LIST_MEMBER = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,][^,]*)""")


def attribute_kinds(reader: TableReader, table: str, header: Header, columns: Columns) -> dict[str, str]:
    """Return the kind of each attribute column, sorted by name.

    Args:
        reader: The source's reader.
        table: The table of users or of items.
        header: That table's columns.
        columns: The recipe's settings. A kind that they do not state is inferred from the column's type and cells.
    """
    names = list(header.others)
    if TITLE in header.known:
        names.append(header.known[TITLE].headers[0])
    stated = {header_key(name): kind for kind, stated_names in columns.kinds.items() for name in stated_names}
    kinds = {name: stated[header_key(name)] for name in names if header_key(name) in stated}
    known, unstated = list(header.known.values()), [name for name in header.others if name not in kinds]
    readable = readable_names(reader, table, known, unstated)
    if nested := [name for name in unstated if name not in readable]:
        log.warning(
            "read: %s has columns of nested values or vectors, which are passed over: %s. Name them in columns.ignore "
            "to end this warning.",
            *(reader.files.describe(table), format_names(nested)),
        )
    declared = recbole.declared_types(reader.files.parts[table][0])
    kinds |= {name: _KIND_OF_RECBOLE_TYPE[declared[name]] for name in readable if name in declared}
    if to_infer := [name for name in readable if name not in kinds]:
        kinds |= _infer_kinds(reader, table, known, to_infer, columns.list_separator)
    return dict(sorted(kinds.items()))


def readable_names(reader: TableReader, table: str, known: list[Column], names: Sequence[str]) -> list[str]:
    """Return those of `names` whose columns hold no structs or vectors. `known` are the columns that have roles."""
    if not names:
        return []
    dtypes = reader.stored_dtypes(table, [*known, *(Column(_alias(name), (name,)) for name in names)])
    return [name for name in names if all(map(is_readable, dtypes[_alias(name)]))]


def attribute_column(name: str, kind: str, list_separator: str) -> Column:
    """Return the Column that reads the file's column `name` as an attribute of this kind."""
    alias, headers = _alias(name), (name,)
    if kind == NUMBERS:
        expected = "a number (columns.categories would take the column as it is)"
        return Column(alias, headers, values.number, expected, may_be_empty=True, convert=values.number)
    if kind == LISTS:

        def to_lists(cells: pl.Series, _: TextFormat) -> pl.Series:
            if cells.dtype == pl.List:
                return cells
            lists = [split_list(text, list_separator) for text in values.to_text(cells)]
            return pl.Series(lists, dtype=pl.List(pl.String))

        return Column(alias, headers, to_lists, may_be_empty=True, convert=to_lists)
    if kind == CATEGORIES:
        return Column(alias, headers, finish=_normalise_categories)
    return Column(alias, headers, convert=lambda cells, _: as_one_text(cells))


def attribute_fields(rows: pl.DataFrame, id_column: str, kinds: Mapping[str, str]) -> pl.DataFrame:
    """Return the (id, field, value, weight) rows of the columns that were read with `attribute_column`."""
    found = [
        (fields.lists if kind == LISTS else fields.words)(rows, id_column, field_name(name), pl.col(_alias(name)))
        for name, kind in kinds.items()
        if kind in (LISTS, TEXT)
    ]
    # A wide table has thousands of categories or numbers, so each kind's columns are stacked and treated as one.
    for wanted, build in ((CATEGORIES, fields.categories), (NUMBERS, fields.numbers)):
        if field_names := {_alias(name): field_name(name) for name, kind in kinds.items() if kind == wanted}:
            stacked = rows.unpivot(list(field_names), index=id_column)
            found.append(build(stacked, id_column, pl.col("variable").replace_strict(field_names), pl.col("value")))
    return fields.concat(id_column, found)


def whole_texts(rows: pl.DataFrame, id_column: str, name: str) -> pl.DataFrame:
    """Return the whole cells of a text column that was read with `attribute_column`, in the form of attributes."""
    present = rows.filter(~values.is_missing(rows[_alias(name)]))
    return fields.categories(present, id_column, field_name(name), pl.col(_alias(name)))


def field_name(name: str) -> str:
    """Return the attribute field for a column: its name in lower case."""
    # The field "id" is reserved for the id of the user or item itself.
    return f"{ID_FIELD} column" if name.lower() == ID_FIELD else name.lower()


def _alias(name: str) -> str:
    """Return a name that cannot clash with a role, and that polars does not take for a regular expression."""
    return f"column {name}"


def _infer_kinds(
    reader: TableReader, table: str, known: list[Column], names: Sequence[str], list_separator: str
) -> dict[str, str]:
    """Infer each kind from the column's Parquet type, or from its cells if any part stores it as text."""
    text_columns = {name: Column(_alias(name), (name,)) for name in names}
    stored_dtypes = reader.stored_dtypes(table, [*known, *text_columns.values()])
    kinds, to_inspect = {}, {}
    for name, column in text_columns.items():
        dtypes = stored_dtypes[column.name]
        if all(dtype == pl.List for dtype in dtypes):
            kinds[name] = LISTS
        elif all(dtype.is_integer() or dtype.is_temporal() or dtype == pl.Boolean for dtype in dtypes):
            kinds[name] = CATEGORIES
        elif all(dtype.is_numeric() for dtype in dtypes):
            to_inspect[name] = Column(
                column.name, (name,), values.number, may_be_empty=True, convert=lambda cells, _: cells.cast(pl.Float32)
            )
        else:
            to_inspect[name] = column
    rows, file_name = reader.read(table, [*known, *to_inspect.values()]), reader.files.describe(table)
    ids, names_by_alias = rows[known[0].name], {column.name: name for name, column in to_inspect.items()}
    inspected = pl.DataFrame([rows[alias] for alias in names_by_alias])
    kinds |= dict.fromkeys(to_inspect, CATEGORIES)
    kinds |= {names_by_alias[alias]: NUMBERS for alias in _amounts(inspected.select(pl.col(pl.Float32)))}
    n_categories = {}
    for alias, kind, n_values, may_be_joined in _summarise_texts(inspected.select(pl.col(pl.String)), list_separator):
        kinds[name := names_by_alias[alias]] = kind
        if may_be_joined and kind in (CATEGORIES, TEXT):
            cells = rows[alias].filter(~values.is_missing(rows[alias]))
            if attribute_hints.warn_of_joined_values(name, cells, file_name):
                continue
        n_categories[name] = n_values
    if (n_ids := ids.n_unique()) < len(ids):
        rows = reader.read(table, [*known, *text_columns.values()])
        texts = {column.headers[0]: values.to_text(rows[column.name]) for column in known[1:]}
        texts |= {name: rows[column.name] for name, column in text_columns.items()}
        may_be_lists = [name for name in names if kinds[name] == CATEGORIES]
        n_parts = len(reader.files.parts[table])
        long_form = attribute_hints.long_form_columns(rows[known[0].name], texts, may_be_lists, n_parts, file_name)
        kinds |= dict.fromkeys(long_form, LISTS)
    n_categories = {name: count for name, count in n_categories.items() if kinds[name] == CATEGORIES}
    attribute_hints.warn_of_distinct_values(n_categories, n_ids, file_name)
    return kinds


def _amounts(numbers: pl.DataFrame) -> list[str]:
    """Return the names of the columns of typed numbers that hold amounts."""
    if numbers.is_empty():
        return []
    # Whole numbers are as often codes as amounts, and a code taken for an amount would mislead a model.
    is_finite = pl.col("value").is_finite()
    is_amount = (is_finite.mean() > 0.5) & (is_finite & (pl.col("value") % 1 != 0)).any()
    return numbers.lazy().unpivot().group_by("variable").agg(is_amount).filter("value").collect()["variable"].to_list()


def _summarise_texts(texts: pl.DataFrame, list_separator: str) -> list[tuple[str, str, int, bool]]:
    """Return each column's name, kind and number of values, and whether a value may be several that are joined.

    All columns are stacked, since a call for each would take seconds on a wide table. One without values is left out.
    """
    if texts.is_empty():
        return []
    counts = texts.lazy().unpivot().group_by("variable", "value", maintain_order=True).len().collect()
    counts = counts.filter(~values.is_missing(counts["value"]))
    # Prices count as numbers, so that their currency signs raise an error instead of making categories of them.
    point, comma = map(pl.col, parsed := values.parse_with_each_mark(counts["value"].str.strip_chars("$€£¥% \xa0")))
    text = pl.col("value").str
    has_separator = text.contains(list_separator, literal=True)

    def mostly(condition: pl.Expr) -> pl.Expr:
        return 2 * (condition * pl.col("len")).sum() > pl.col("len").sum()

    has_fractions = ((point % 1 != 0) | (comma % 1 != 0)).any()
    kind = (
        pl.when(mostly(text.contains(_BRACKETED)))
        .then(pl.lit(LISTS))
        .when(has_fractions, mostly(point.is_not_null() | comma.is_not_null()), ~text.contains("^0[0-9]").any())
        .then(pl.lit(NUMBERS))
        .when(mostly(~has_separator & (text.count_matches(r"\S+") >= MIN_TEXT_WORDS)))
        .then(pl.lit(TEXT))
        .when(has_separator.any())
        .then(pl.lit(LISTS))
        .otherwise(pl.lit(CATEGORIES))
    )
    may_be_joined = text.contains_any(list(attribute_hints.JOINING_MARKS)).any()
    by_column = counts.with_columns(**parsed).group_by("variable", maintain_order=True)
    return by_column.agg(kind=kind, n_values=pl.len(), may_be_joined=may_be_joined).rows()


def _normalise_categories(texts: pl.Series) -> pl.Series:
    """Spell booleans and whole numbers one way, since pandas, spreadsheets and Parquet each have their own."""
    # The first cell alone rules out booleans in nearly every column.
    if len(texts) and texts[0].lower() in _BOOLEANS and (lower := texts.str.to_lowercase()).is_in(_BOOLEANS).all():
        return lower
    return values.without_float_suffix(texts)


def split_list(text: str, list_separator: str) -> list[str]:
    """Split a cell that is written as a|b, as JSON, or as Python and numpy print a list."""
    if not re.match(_BRACKETED, text):
        return text.split(list_separator)
    with suppress(ValueError, RecursionError):
        return [str(member) for member in json.loads(text, parse_float=str, parse_int=str) if member is not None]
    return ["".join(groups) for groups in _LIST_MEMBER.findall(text[1:-1])]
