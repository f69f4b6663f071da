"""Validate the cells that Parquet stores as numbers, booleans, dates or lists.

Each function is the `Column.convert` counterpart of a text parser in `values`. Like that parser, it
returns null for an invalid cell, and a cell of an unsuitable type is invalid.
"""

import json

import polars as pl

from pipeline.sources.tables import times
from pipeline.sources.tables.columns import Parser, TextFormat
from pipeline.sources.tables.values import null_unless

seconds, nanoseconds = times.seconds, times.nanoseconds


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


def to_text(cells: pl.Series) -> pl.Series:
    """Format cells for a column of strings or for a message. Null becomes "", and a list becomes JSON."""
    if cells.dtype == pl.List:
        texts = [json.dumps(members, ensure_ascii=False) if members else "" for members in cells.to_list()]
        return pl.Series(cells.name, texts, pl.String)
    return cells.cast(pl.String).fill_null("")


def _all_null(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    return pl.Series(cells.name, dtype=dtype).clear(len(cells))
