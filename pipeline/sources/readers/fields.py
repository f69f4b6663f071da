"""From the columns of a table of users or items to rows of id, field, value and weight."""

import html
from collections.abc import Iterable
from html.entities import html5

import polars as pl

from pipeline.config.schema import FIELD, VALUE, WEIGHT

# Each group's first age, as ML-1M has them.
AGE_GROUPS = {1: "under 18", 18: "18-24", 25: "25-34", 35: "35-44", 45: "45-49", 50: "50-55", 56: "56+"}
BELIEVABLE_AGES = (5, 100)
# GMCF's cost grows with the square of an item's attributes.
WORDS_PER_TEXT = 20
_STOP_WORDS = "a an and are as at be by for from in into is it its of on or that the this to was with"


def categories(rows: pl.DataFrame, id_column: str, field: str, value: pl.Expr | None = None) -> pl.DataFrame:
    """`value` is the column called `field`, unless it is given. An empty one gives no row."""
    text = (pl.col(field) if value is None else value).cast(pl.String).str.replace_all("\xa0", " ").str.strip_chars()
    found = rows.select(id_column, pl.lit(field).alias(FIELD), text.alias(VALUE), pl.lit(1, pl.Float32).alias(WEIGHT))
    return found.filter(pl.col(VALUE) != "")


def lists(rows: pl.DataFrame, id_column: str, field: str, values: pl.Expr) -> pl.DataFrame:
    return categories(rows.select(id_column, values.alias(VALUE)).explode(VALUE), id_column, field, pl.col(VALUE))


def words(rows: pl.DataFrame, id_column: str, field: str, text: pl.Expr) -> pl.DataFrame:
    """A text's first distinct words, in lower case."""
    found = text.str.to_lowercase().str.replace_all("\u2019", "'").str.extract_all(r"\w+(?:'\w+)*")
    telling = found.list.filter(~pl.element().is_in(_STOP_WORDS.split()))
    return lists(rows, id_column, field, telling.list.unique(maintain_order=True).list.head(WORDS_PER_TEXT))


def numbers(rows: pl.DataFrame, id_column: str, field: str, value: pl.Expr) -> pl.DataFrame:
    """One attribute that everyone shares, with the number as its weight."""
    found = rows.select(id_column, pl.lit(field).alias(FIELD), pl.lit("").alias(VALUE), value.alias(WEIGHT))
    return found.drop_nulls(WEIGHT)


def together(id_column: str, fields: Iterable[pl.DataFrame]) -> pl.DataFrame:
    schema = {id_column: pl.String, FIELD: pl.String, VALUE: pl.String, WEIGHT: pl.Float32}
    return pl.concat([pl.DataFrame(schema=schema), *fields])


def age_group(years: pl.Expr) -> pl.Expr:
    newest_first = sorted(AGE_GROUPS.items(), reverse=True)
    group = pl.coalesce(pl.when(years >= first).then(pl.lit(name)) for first, name in newest_first)
    return pl.when(years.is_between(*BELIEVABLE_AGES)).then(group)


def unescaped(texts: pl.Series) -> pl.Series:
    # Only whole references: html.unescape would also find a sign in "Law&copy".
    found = texts.str.extract_all(r"&(?:#[0-9]+|[A-Za-z]+);").explode().drop_nulls().unique()
    references = {text: html.unescape(text) for text in found if text[1] == "#" or text[1:] in html5}
    return texts.str.replace_many(references) if references else texts
