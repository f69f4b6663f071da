"""Parsers for the ids, numbers and words of a column."""

from collections.abc import Mapping

import polars as pl

from pipeline.config.schema import TAG
from pipeline.sources.tables import limits
from pipeline.sources.tables.columns import AmbiguousError, Column, Notation, Parser

# Only where a number or a time belongs: as an id, a category or a tag, these are text like any other.
_MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n"]
# What a spreadsheet leaves of a long number. The digits that it dropped told ids apart.
_ROUNDED = r"^\d[.,]\d+[eE]\+\d\d$"


def kept_where(values: pl.Series, condition: pl.Series) -> pl.Series:
    return pl.select(pl.when(condition).then(values)).to_series().alias(values.name)


def is_missing(texts: pl.Series) -> pl.Series:
    return texts.str.to_lowercase().is_in(_MISSING)


def digits(texts: pl.Series, _: Notation) -> pl.Series:
    """A whole number, as text."""
    # pandas writes 12 as 12.0 once its column has a gap.
    whole = texts.str.strip_suffix(".0")
    return kept_where(whole, whole.str.contains(r"^[0-9]+$"))


def any_id(texts: pl.Series, _: Notation) -> pl.Series:
    return kept_where(texts, (texts != "") & ~texts.str.contains(_ROUNDED))


def without_float_suffix(texts: pl.Series) -> pl.Series:
    """A column in which every value ends in .0 held whole numbers before pandas saved it."""
    given = texts.filter(texts != "")
    were_floats = given.str.ends_with(".0").all() and given.str.contains(r"^-?[0-9]+\.0$").all()
    return texts.str.strip_suffix(".0") if were_floats else texts


def imdb_id(texts: pl.Series, notation: Notation) -> pl.Series:
    """From a number, an id or the address of a title's page."""
    number = digits(texts.str.replace(r"(?i)^(?:.*/title/)?tt([0-9]+)(?:[/?].*)?$", "$1"), notation)
    # Spreadsheets drop the leading zeros, which IMDb's ids have up to seven digits.
    return "tt" + number.str.zfill(7)


def one_of(meanings: Mapping[str, object], kind: type[pl.DataType]) -> Parser:
    return lambda texts, _: texts.str.to_lowercase().replace_strict(meanings, default=None, return_dtype=kind)


label = one_of(
    {
        **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "t", "y"], 1),
        **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "f", "n", "-1", "-1.0"], 0),
    },
    pl.Int8,
)


def tag_column(*headers: str) -> Column:
    return Column(
        TAG,
        headers,
        lambda texts, _: kept_where(texts, texts.str.len_chars() <= limits.TAG_CHARACTERS),
        f"within the limit of {limits.TAG_CHARACTERS:,} characters",
        free_text=True,
    )


def between(low: float, high: float) -> Parser:
    def parse(texts: pl.Series, _: Notation) -> pl.Series:
        # No such scale reaches a thousand, so a comma can only be a decimal one.
        values = texts.str.replace(",", ".", literal=True).cast(pl.Float32, strict=False)
        return kept_where(values, values.is_between(low, high))

    return parse


def number_readings(texts: pl.Series) -> dict[str, pl.Series]:
    """What each text is worth, if anything, with a point as the decimal mark and with a comma."""
    readings = {}
    for mark, other in (".,", ",."):
        grouping = f"[{other} '\u2019\xa0\u202f]"
        whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
        signed = texts.str.replace("\u2212", "-", literal=True)
        is_number = signed.str.contains(rf"^[-+]?{whole}(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$")
        values = signed.str.replace_all(grouping, "").str.replace(",", ".").cast(pl.Float32, strict=False)
        readings[mark] = kept_where(values, is_number & values.is_finite())
    return readings


def number(texts: pl.Series, notation: Notation) -> pl.Series:
    """Any finite number. "1,234" needs another value in its column, or a setting, to show the decimal mark."""
    distinct = texts.unique(maintain_order=True)
    readings = number_readings(distinct)
    mark = notation.shown.get(texts.name) or notation.decimal or _decimal_mark(distinct, readings, notation.semicolons)
    if mark:
        notation.shown[texts.name] = mark
    return texts.replace_strict(distinct, readings[mark or "."]).cast(pl.Float32)


def _decimal_mark(texts: pl.Series, readings: Mapping[str, pl.Series], semicolons: bool) -> str | None:
    """None while the values are the same either way."""
    point, comma = readings["."], readings[","]
    only_point = texts.filter(point.is_not_null() & comma.is_null())
    only_comma = texts.filter(comma.is_not_null() & point.is_null())
    remedy = "Say which is the decimal mark, with --set source.decimal=. or --set source.decimal=,"
    if len(only_point) and len(only_comma):
        raise AmbiguousError(only_comma[0], f"has a decimal comma, but {only_point[0]!r} has a point", remedy)
    if len(only_point) or len(only_comma):
        return "." if len(only_point) else ","
    either = texts.filter(point != comma)
    unclear = either if semicolons else either.filter(either.str.contains(","))
    if len(unclear):
        raise AmbiguousError(unclear[0], "may have decimals or thousands", remedy)
    return "." if len(either) else None
