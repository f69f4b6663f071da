"""Turn columns of a table of users or items into attribute rows of (id, field, value, weight)."""

import html
from collections.abc import Iterable
from html.entities import html5

import polars as pl

from pipeline.config.schema import FIELD, VALUE, WEIGHT

# ML-1M's age groups, by the lowest age of each.
AGE_GROUPS = {1: "under 18", 18: "18-24", 25: "25-34", 35: "35-44", 45: "45-49", 50: "50-55", 56: "56+"}
PLAUSIBLE_AGES = (5, 100)
# GMCF's cost grows with the square of an item's attributes.
WORDS_PER_TEXT = 20
STOP_WORDS = "a an and are as at be by for from in into is it its of on or that the this to was with"


def categories(rows: pl.DataFrame, id_column: str, field: str | pl.Expr, value: pl.Expr | None = None) -> pl.DataFrame:
    """Return one attribute for each row whose value is not empty.

    Args:
        rows: The table of users or items.
        id_column: The name of its id column.
        field: The attribute's field, such as "genre", or an expression that gives each row's.
        value: The attribute's value. By default it is the column called `field`.
    """
    cells = pl.col(str(field)) if value is None else value
    text = cells.cast(pl.String).str.replace_all("\xa0", " ").str.strip_chars()
    result = rows.select(id_column, _field(field), text.alias(VALUE), pl.lit(1, pl.Float32).alias(WEIGHT))
    return result.filter(pl.col(VALUE) != "")


def lists(rows: pl.DataFrame, id_column: str, field: str, values: pl.Expr) -> pl.DataFrame:
    """Return one attribute for each member of each row's list."""
    return categories(rows.select(id_column, values.alias(VALUE)).explode(VALUE), id_column, field, pl.col(VALUE))


def words(rows: pl.DataFrame, id_column: str, field: str, text: pl.Expr) -> pl.DataFrame:
    """Return one attribute for each of a text's first distinct words, in lower case and without stop words."""
    result = text.str.to_lowercase().str.replace_all("\u2019", "'").str.extract_all(r"\w+(?:'\w+)*")
    content_words = result.list.filter(~pl.element().is_in(STOP_WORDS.split()))
    return lists(rows, id_column, field, content_words.list.unique(maintain_order=True).list.head(WORDS_PER_TEXT))


def numbers(rows: pl.DataFrame, id_column: str, field: str | pl.Expr, value: pl.Expr) -> pl.DataFrame:
    """Return one attribute that all rows share, with each row's number as its weight."""
    result = rows.select(id_column, _field(field), pl.lit("").alias(VALUE), value.alias(WEIGHT))
    return result.drop_nulls(WEIGHT)


def _field(field: str | pl.Expr) -> pl.Expr:
    return (pl.lit(field) if isinstance(field, str) else field).alias(FIELD)


def concat(id_column: str, fields: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate tables of attribute rows. With no tables, the result is empty but has the right columns."""
    schema = {id_column: pl.String, FIELD: pl.String, VALUE: pl.String, WEIGHT: pl.Float32}
    return pl.concat([pl.DataFrame(schema=schema), *fields])


def age_group(years: pl.Expr) -> pl.Expr:
    """Map an age in years to the name of its group, or to null if it is implausible."""
    oldest_first = sorted(AGE_GROUPS.items(), reverse=True)
    group = pl.coalesce(pl.when(years >= first).then(pl.lit(name)) for first, name in oldest_first)
    return pl.when(years.is_between(*PLAUSIBLE_AGES)).then(group)


def unescape_html(texts: pl.Series) -> pl.Series:
    """Replace HTML character references such as &amp; by their characters."""
    # Only references that end in a semicolon count, because html.unescape would also replace the end of "Law&copy".
    result = texts.str.extract_all(r"&(?:#[0-9]+|[A-Za-z]+);").explode().drop_nulls().unique()
    references = {text: html.unescape(text) for text in result if text[1] == "#" or text[1:] in html5}
    return texts.str.replace_many(references) if references else texts
