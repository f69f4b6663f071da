"""Validate the cells that Parquet stores as numbers, booleans, dates or lists.

Each function is the `Column.convert` counterpart of a text parser in `values` or `times`. Like that parser, it
returns null for an invalid cell, and a cell of an unsuitable type is invalid.
"""

import json
import re

import polars as pl

from pipeline.sources.tables import times
from pipeline.sources.tables.columns import Parser, TextFormat
from pipeline.sources.tables.values import null_unless

# The Unix times at which the years 1000 and 10000 begin. As in text, a date's year must have four digits.
_YEAR_1000, _YEAR_10000 = -30_610_224_000, 253_402_300_800
# A smaller number with a fraction is more likely a spreadsheet's count of days than a Unix time.
_MIN_FRACTIONAL_TIME = 10**8


def number(cells: pl.Series, _: TextFormat) -> pl.Series:
    """Return the finite numbers as float32."""
    if not cells.dtype.is_numeric():
        return _all_null(cells, pl.Float32)
    numbers = cells.cast(pl.Float32)
    return null_unless(numbers, numbers.is_finite())


def between(low: float, high: float) -> Parser:
    """Return a converter that accepts the numbers from `low` to `high`."""

    def convert(cells: pl.Series, text_format: TextFormat) -> pl.Series:
        numbers = number(cells, text_format)
        return null_unless(numbers, numbers.is_between(low, high))

    return convert


def label(cells: pl.Series, _: TextFormat) -> pl.Series:
    """Return 1 for true and 1, and 0 for false, 0 and -1."""
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        return _all_null(cells, pl.Int8)
    numbers = cells.cast(pl.Float64)
    return null_unless((numbers == 1).cast(pl.Int8), (numbers == 1) | (numbers == 0) | (numbers == -1))


def seconds(cells: pl.Series, text_format: TextFormat) -> pl.Series:
    """Return dates, datetimes and Unix times of any unit as Unix seconds. A datetime without a zone is in UTC."""
    if cells.dtype in (pl.Date, pl.Datetime):
        epoch = cells.dt.epoch("s").cast(pl.Int64)
        return null_unless(epoch, epoch.is_between(_YEAR_1000, _YEAR_10000, closed="left"))
    if not cells.dtype.is_numeric():
        return _all_null(cells, pl.Int64)
    date_format = text_format.date_format
    if date_format and date_format != times.UNIX_FORMAT and re.fullmatch(r"(%\w|[0-9.])+", date_format):
        # Under a format such as %Y%m%d, the digits of 20240213 spell a date and are not a quantity.
        return times.seconds(to_text(cells), text_format)
    if not cells.dtype.is_integer():
        cells = cells.cast(pl.Float64) if cells.dtype.is_float() else cells
        whole = cells.floor()
        cells = null_unless(whole, (cells >= _MIN_FRACTIONAL_TIME) | ((cells == whole) & (cells >= 0)))
    return times.unix_seconds(cells.cast(pl.Int64, strict=False), may_be_dates=not date_format)


def nanoseconds(cells: pl.Series, whole_seconds: pl.Series, text_format: TextFormat) -> pl.Series:
    """Return the nanoseconds that were rounded off when `cells`, typed or text, became `whole_seconds`."""
    if cells.dtype == pl.String:
        return times.nanoseconds(cells, whole_seconds, text_format)
    if cells.dtype == pl.Datetime:
        return cells.dt.nanosecond().cast(pl.Int32)
    fraction = pl.zeros(len(cells), pl.Int64, eager=True)
    if not cells.dtype.is_numeric():
        return fraction.cast(pl.Int32)
    if not cells.dtype.is_integer():
        # A float64 holds today's Unix seconds to a microsecond, and its further digits are noise.
        cells, digits = (cells.cast(pl.Float64), 6) if cells.dtype.is_float() else (cells, 9)
        decimals = (cells - cells.floor()).cast(pl.Float64).round(digits) * times.NANOSECONDS_PER_SECOND
        fraction = decimals.round().cast(pl.Int64, strict=False).clip(0, times.NANOSECONDS_PER_SECOND - 1)
        cells = cells.floor()
    return times.unix_nanoseconds(cells.cast(pl.Int64, strict=False), fraction, whole_seconds)


def to_text(cells: pl.Series) -> pl.Series:
    """Format cells for a column of strings or for a message. Null becomes "", and a list becomes JSON."""
    if cells.dtype == pl.List:
        texts = [json.dumps(members, ensure_ascii=False) if members else "" for members in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    return cells.cast(pl.String).fill_null("")


def _all_null(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series(cells.name, dtype=dtype).clear(len(cells))
