"""Parse cells into ids, numbers and labels, with null for an invalid cell. Numbers and labels may be typed."""

import json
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
_LABEL_WORDS = dict.fromkeys(["true", "yes", "t", "y"], 1) | dict.fromkeys(["false", "no", "f", "n"], 0)


def null_unless(values: pl.Series, condition: pl.Series) -> pl.Series:
    """Return `values` with null wherever `condition` does not hold."""
    return pl.select(pl.when(condition).then(values)).to_series().alias(values.name)


def is_missing(cells: pl.Series) -> pl.Series:
    """Flag the missing cells: null in a typed column, and "", "NA" and the like in text."""
    return cells.str.to_lowercase().is_in(_MISSING) if cells.dtype == pl.String else cells.is_null()


def to_text(cells: pl.Series) -> pl.Series:
    """Format cells for a column of strings or for a message. Null becomes "", and a list becomes JSON."""
    if cells.dtype == pl.List:
        texts = [json.dumps(members, ensure_ascii=False) if members else "" for members in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    if cells.dtype in (pl.Date, pl.Datetime):
        # polars panics on formatting a year beyond 262143, which is how PostgreSQL's `infinity` arrives.
        printable = null_unless(cells, cells.dt.epoch("d").abs() < 365 * 200_000).cast(pl.String)
        return printable.fill_null(cells.to_physical().cast(pl.String)).fill_null("")
    return cells.cast(pl.String).fill_null("")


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
    were_floats = len(present) and present[0].endswith(".0") and present.str.contains(r"^-?[0-9]+\.0$").all()
    return texts.str.strip_suffix(".0") if were_floats else texts


def imdb_id(texts: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse a number, an id or the URL of a title's page into an IMDb id such as tt0012345."""
    number = digits(texts.str.replace(r"(?i)^(?:.*/title/)?tt([0-9]+)(?:[/?].*)?$", "$1"), text_format)
    # Spreadsheets drop the leading zeros, which IMDb's ids have up to seven digits.
    return "tt" + number.str.zfill(7)


def one_of(mapping: Mapping[str, object], dtype: type[pl.DataType]) -> Parser:
    """Return a parser that looks each lower-cased cell up in `mapping`, and gives values of `dtype`."""
    return lambda texts, _: texts.str.to_lowercase().replace_strict(mapping, default=None, return_dtype=dtype)


def plain_numbers(cells: pl.Series) -> pl.Series:
    """Return typed numbers, or text without grouped thousands, as floats. Cells of another type are null."""
    if cells.dtype == pl.String:
        return cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return (
        cells.cast(pl.Float64) if cells.dtype.is_numeric() else pl.Series(cells.name, [None] * len(cells), pl.Float64)
    )


def label(cells: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse a binary label to 1 or 0. The number -1 is 0 too."""
    numbers = plain_numbers(cells.cast(pl.Int8) if cells.dtype == pl.Boolean else cells)
    if cells.dtype == pl.String and numbers.has_nulls():
        numbers = numbers.fill_null(one_of(_LABEL_WORDS, pl.Float64)(cells, text_format))
    return null_unless((numbers == 1).cast(pl.Int8), (numbers.abs() == 1) | (numbers == 0))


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
    """Return a parser that accepts the numbers from `low` to `high`, which are too small for grouped thousands."""
    return lambda cells, _: null_unless(numbers := plain_numbers(cells).cast(pl.Float32), numbers.is_between(low, high))


def parse_with_each_mark(texts: pl.Series) -> dict[str, pl.Series]:
    """Parse numbers twice, and return the results by decimal mark: "." and ","."""
    signed, parsed = pl.first().str.replace("\u2212", "-", literal=True), {}
    for mark, other in (".,", ",."):
        grouping = f"[{other} '\u2019\xa0\u202f]"
        whole = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+)"
        is_number = signed.str.contains(rf"^[-+]?{whole}(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?$")
        values = signed.str.replace_all(grouping, "").str.replace(",", ".").cast(pl.Float32, strict=False)
        parsed[mark] = pl.when(is_number, values.is_finite()).then(values)
    return texts.to_frame().select(**parsed).to_dict()


def number(cells: pl.Series, text_format: TextFormat) -> pl.Series:
    """Parse finite numbers as float32.

    A cell such as "1,234" is ambiguous, unless a setting or another cell of its column gives the decimal mark.
    """
    if cells.dtype != pl.String:
        return null_unless(numbers := plain_numbers(cells).cast(pl.Float32), numbers.is_finite())
    mark = text_format.inferred.get(cells.name) or text_format.decimal
    numbers = cells.cast(pl.Float32, strict=False)
    # Most columns hold nothing that polars does not read by itself.
    if (mark == "." or not (mark or text_format.semicolons)) and numbers.is_finite().sum() == (cells != "").sum():
        mark = mark or ("." if cells.str.contains(".", literal=True).any() else None)
    else:
        distinct = cells.unique(maintain_order=True)
        parsed = parse_with_each_mark(distinct)
        mark = mark or _infer_decimal_mark(distinct, parsed, text_format.semicolons)
        numbers = cells.replace_strict(distinct, parsed[mark or "."]).cast(pl.Float32)
    if mark:
        text_format.inferred[cells.name] = mark
    return numbers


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
