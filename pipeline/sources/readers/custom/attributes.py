"""The attribute columns of the user's own tables: categories, lists, numbers and text."""

import json
import re
from contextlib import suppress

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import ID_FIELD, TITLE
from pipeline.sources.readers import fields
from pipeline.sources.readers.custom.columns import Header, is_among
from pipeline.sources.tables import values
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.records import RecordReader

CATEGORIES, LISTS, NUMBERS, TEXT = "categories", "lists", "numbers", "text"
WORDS_OF_A_TEXT = 5

_BRACKETED = r"(?s)^\[.*\]$"
_MEMBER = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,][^,]*)""")


def kinds_of(records: RecordReader, table: str, header: Header, columns: Columns) -> dict[str, str]:
    """By column. What the recipe does not state is told from the values."""
    names = [*header.others, *(column.headers[0] for role, column in header.known.items() if role == TITLE)]
    stated = {name: kind for name in names for kind, among in columns.kinds.items() if is_among(name, among)}
    unstated = [Column(_alias(name), (name,)) for name in header.others if name not in stated]
    texts = records.read(table, [*header.known.values(), *unstated]) if unstated else pl.DataFrame()
    told = {column.headers[0]: _kind(texts[column.name], columns.list_separator) for column in unstated}
    return dict(sorted((told | stated).items()))


def attribute_column(name: str, kind: str) -> Column:
    if kind == NUMBERS:
        expected = "a number (columns.categories would take the column as it is)"
        return Column(_alias(name), (name,), values.number, expected, may_be_empty=True)
    return Column(_alias(name), (name,), finish=_one_spelling if kind == CATEGORIES else lambda texts: texts)


def attribute_fields(rows: pl.DataFrame, id_column: str, name: str, kind: str, list_separator: str) -> pl.DataFrame:
    value, field = pl.col(_alias(name)), field_name(name)
    if kind == LISTS:
        texts = rows[_alias(name)]
        members = pl.Series([_members(text, list_separator) for text in texts], dtype=pl.List(pl.String))
        return fields.lists(rows, id_column, field, pl.lit(members))
    build = {CATEGORIES: fields.categories, NUMBERS: fields.numbers, TEXT: fields.words}[kind]
    return build(rows, id_column, field, value)


def field_name(name: str) -> str:
    # The field "id" is taken.
    return f"{ID_FIELD} column" if name.lower() == ID_FIELD else name.lower()


def _alias(name: str) -> str:
    """A name that is no role's, and that polars does not take for a pattern."""
    return f"column {name}"


def _kind(texts: pl.Series, list_separator: str) -> str:
    given = texts.filter(~values.is_missing(texts))

    def mostly(holds: pl.Series) -> bool:
        return 2 * holds.sum() > len(given)

    if mostly(given.str.contains(_BRACKETED)):
        return LISTS
    # A column of prices is taken for numbers, so that its signs get a message and do not make categories of it.
    readings = pl.DataFrame(values.number_readings(given.str.strip_chars("$€£¥% \xa0")))
    # Whole numbers are as often codes as amounts, and a code taken for an amount would mislead a model.
    has_fractions = readings.select(pl.any_horizontal(pl.all() % 1 != 0).any()).item()
    if has_fractions and mostly(readings.max_horizontal().is_not_null()) and not given.str.contains("^0[0-9]").any():
        return NUMBERS
    is_listed = given.str.contains(list_separator, literal=True)
    if mostly(~is_listed & (given.str.count_matches(r"\S+") >= WORDS_OF_A_TEXT)):
        return TEXT
    return LISTS if is_listed.any() else CATEGORIES


def _one_spelling(texts: pl.Series) -> pl.Series:
    """pandas, spreadsheets and Parquet each write whole numbers and truth values their own way."""
    lower = texts.str.to_lowercase()
    return lower if lower.is_in(["true", "false", ""]).all() else values.without_float_suffix(texts)


def _members(text: str, list_separator: str) -> list[str]:
    if not re.match(_BRACKETED, text):
        return text.split(list_separator)
    with suppress(ValueError, RecursionError):
        return [str(member) for member in json.loads(text, parse_float=str, parse_int=str) if member is not None]
    # As Python and numpy print a list.
    return ["".join(groups) for groups in _MEMBER.findall(text[1:-1])]
