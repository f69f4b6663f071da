"""Parse the text of a column into ids, numbers and labels. Each parser returns null for an invalid cell."""

from collections.abc import Mapping

import polars as pl

from pipeline.config.schema import TAG
from pipeline.sources.tables import limits
from pipeline.sources.tables.columns import AmbiguousError, Column, Parser, TextFormat
from pipeline.sources.tables.missing import ERROR_CELL

# These mean a missing value only in a column of numbers or times. As an id, a category or a tag they are plain text.
_MISSING = ["", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "none", "\\n"]
# A spreadsheet rounds a long number to this form, which loses the digits that distinguish ids.
_ROUNDED_ID = r"^\d[.,]\d+[eE]\+\d\d$"


def null_unless(values: pl.Series, condition: pl.Series) -> pl.Series:
    """Return `values` with null wherever `condition` does not hold."""
    return pl.select(pl.when(condition).then(values)).to_series().alias(values.name)


def is_missing(cells: pl.Series) -> pl.Series:
    """Flag the missing cells: null in a typed column, and "", "NA" and the like in text."""
    return cells.str.to_lowercase().is_in(_MISSING) if cells.dtype == pl.String else cells.is_null()


def digits(texts: pl.Series, _: TextFormat) -> pl.Series:
    """Parse whole numbers, and return their digits as strings."""
    # pandas writes 12 as 12.0 once its column has a missing value.
    whole = texts.str.strip_suffix(".0")
    return null_unless(whole, whole.str.contains(r"^[0-9]+$"))


def any_id(texts: pl.Series, _: TextFormat) -> pl.Series:
    """Accept any text as an id, unless it is empty, a spreadsheet's error or a number that one has rounded."""
    return null_unless(texts, ~texts.str.contains(f"^$|{ERROR_CELL}|{_ROUNDED_ID}"))


def without_float_suffix(texts: pl.Series) -> pl.Series:
    """Strip ".0" if every value ends in it, since such a column held integers before pandas saved it."""
    present = texts.filter(texts != "")
    were_floats = present.str.ends_with(".0").all() and present.str.contains(r"^-?[0-9]+\.0$").all()
    return texts.str.strip_suffix(".0") if were_floats else texts


def imdb_id(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse a number, an id or the URL of a title's page into an IMDb id such as tt0012345."""
    number = digits(texts.str.replace(r"(?i)^(?:.*/title/)?tt([0-9]+)(?:[/?].*)?$", "$1"), text_format)
    # Spreadsheets drop the leading zeros, which IMDb's ids have up to seven digits.
    return "tt" + number.str.zfill(7)


def one_of(mapping: Mapping[str, object], dtype: type[pl.DataType]) -> Parser:
    """Return a parser that looks each lower-cased cell up in `mapping`, and gives values of `dtype`."""
    return lambda texts, _: texts.str.to_lowercase().replace_strict(mapping, default=None, return_dtype=dtype)


_label_word = one_of(
    {**dict.fromkeys(["1", "true", "yes", "t", "y"], 1), **dict.fromkeys(["0", "false", "no", "f", "n"], 0)}, pl.Int8
)


def label(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse a binary label to 1 or 0. The number -1 is 0 too."""
    labels = _label_word(texts, text_format)
    if not labels.has_nulls():
        return labels
    # pandas writes 1 as 1.0, and numpy as 1.000000000000000000e+00.
    numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return labels.fill_null(null_unless((numbers == 1).cast(pl.Int8), numbers.abs().is_in([0.0, 1.0])))


def tag_column(*headers: str) -> Column:
    """Return the Column for tags, which a file may call any of `headers`."""
    return Column(
        TAG,
        headers,
        lambda texts, _: null_unless(texts, texts.str.len_chars() <= limits.TAG_CHARACTERS),
        f"within the limit of {limits.TAG_CHARACTERS:,} characters",
        may_contain_separator=True,
    )


def between(low: float, high: float) -> Parser:
    """Return a parser that accepts the numbers from `low` to `high`."""

    def parse(texts: pl.Series, _: TextFormat) -> pl.Series:
        # These ranges are too small for grouped thousands, so a comma can only be a decimal mark.
        values = texts.str.replace(",", ".", literal=True).cast(pl.Float32, strict=False)
        return null_unless(values, values.is_between(low, high))

    return parse


def parse_with_each_mark(texts: pl.Series) -> dict[str, pl.Series]:
    """Parse numbers twice, and return the results by decimal mark: "." and ","."""
    parsed = {}
    for mark, other in ((".", ","), (",", ".")):
        grouping = f"[{other} '\u2019\xa0\u202f]"
        whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
        signed = texts.str.replace("\u2212", "-", literal=True)
        is_number = signed.str.contains(rf"^[-+]?{whole}(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$")
        values = signed.str.replace_all(grouping, "").str.replace(",", ".").cast(pl.Float32, strict=False)
        parsed[mark] = null_unless(values, is_number & values.is_finite())
    return parsed


def number(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse finite numbers as float32.

    A cell such as "1,234" is ambiguous, unless a setting or another cell of its column gives the decimal mark.
    """
    distinct = texts.unique(maintain_order=True)
    parsed = parse_with_each_mark(distinct)
    mark = (
        text_format.inferred.get(texts.name)
        or text_format.decimal
        or _infer_decimal_mark(distinct, parsed, text_format.semicolons)
    )
    if mark:
        text_format.inferred[texts.name] = mark
    return texts.replace_strict(distinct, parsed[mark or "."]).cast(pl.Float32)


def _infer_decimal_mark(texts: pl.Series, parsed: Mapping[str, pl.Series], semicolons: bool) -> str | None:
    """Return the decimal mark that the cells imply, or None if both marks give the same numbers."""
    point, comma = parsed["."], parsed[","]
    only_point = texts.filter(point.is_not_null() & comma.is_null())
    only_comma = texts.filter(comma.is_not_null() & point.is_null())
    remedy = "Say which is the decimal mark, with --set source.decimal=. or --set source.decimal=,"
    if len(only_point) and len(only_comma):
        raise AmbiguousError(only_comma[0], f"has a decimal comma, but {only_point[0]!r} has a point", remedy)
    if len(only_point) or len(only_comma):
        return "." if len(only_point) else ","
    differing = texts.filter(point != comma)
    ambiguous = differing if semicolons else differing.filter(differing.str.contains(","))
    if len(ambiguous):
        raise AmbiguousError(ambiguous[0], "may have decimals or thousands", remedy)
    return "." if len(differing) else None
