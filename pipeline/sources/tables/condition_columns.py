"""Convert a table's columns to the types that a condition compares them as."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import polars as pl

from pipeline.sources.tables import times, values
from pipeline.sources.tables.columns import TextFormat

Kind = Literal["text", "number", "boolean", "time"]

BOOLEAN_WORDS = {"true": True, "yes": True, "false": False, "no": False}
_UNITS = "$€£¥% \xa0"


class InvalidCellError(Exception):
    """Signals a cell that is not of the kind that the condition needs."""

    def __init__(self, column: str, cell: str, kind: Kind) -> None:
        self.column, self.cell, self.kind = column, cell, kind


class TypedColumns:
    """Holds a table, and converts each of its columns to each kind only once. Threads may share it.

    Args:
        table: Text or typed cells. An empty cell is null, and so is a marker such as NA in a column that is not text.
        text_format: How the table's file writes numbers and dates.
        is_strict: Whether a cell that is not of the wanted kind raises InvalidCellError. Otherwise it is null.

    Attributes:
        is_invalid: Flags the rows in which `convert` has made such a cell null.
    """

    def __init__(self, table: pl.DataFrame, text_format: TextFormat | None = None, is_strict: bool = True) -> None:
        self.table, self._format = table, text_format or TextFormat()
        self._is_strict, self.is_invalid = is_strict, pl.repeat(False, table.height, eager=True)
        self._converted: Callable[[str, Kind], tuple[pl.Series, pl.Series | None]] = cache(self._convert)
        self.kind_of: Callable[[str], Kind | None] = cache(self._kind_of)

    def convert(self, name: str, kind: Kind) -> pl.Series:
        """Return a column as this kind."""
        converted, is_invalid = self._converted(name, kind)
        if is_invalid is not None:
            if self._is_strict:
                raise InvalidCellError(name, str(self.table[name].filter(is_invalid)[0]).strip(), kind)
            self.is_invalid |= is_invalid
        return converted

    def can_be(self, name: str, kind: Kind) -> bool:
        """Return whether every cell of a column is empty or of this kind."""
        return self._converted(name, kind)[1] is None

    def _kind_of(self, name: str) -> Kind | None:
        """Return the kind that a column's type or cells suggest, or None for a nested column, which stays as it is."""
        dtype = self.table.schema[name]
        if dtype.is_numeric():
            return "number"
        if dtype == pl.Boolean:
            return "boolean"
        if dtype in (pl.Date, pl.Datetime):
            return "time"
        if dtype.is_nested() or dtype.is_temporal():
            return None
        texts = self.convert(name, "text").drop_nulls()
        texts = texts.filter(~values.is_missing(texts))
        if texts.str.contains("^0[0-9]+$").any():
            return "text"
        # One letter is as likely a size or a gender as a truth value.
        if len(texts) and texts.str.to_lowercase().is_in(list(BOOLEAN_WORDS)).all():
            return "boolean"
        if texts.str.contains("[0-9]").any() or not len(texts):
            return "number" if self.can_be(name, "number") else "time" if self.can_be(name, "time") else "text"
        return "text"

    def _convert(self, name: str, kind: Kind) -> tuple[pl.Series, pl.Series | None]:
        """Return the converted cells, and flags for the invalid ones if there are any."""
        cells = self.table[name]
        if cells.dtype.is_nested():
            return cells, None
        if kind == "text" or not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Date, pl.Datetime)):
            cells = values.without_float_suffix(values.to_text(cells).str.strip_chars())
            if kind == "text":
                return values.null_unless(cells, cells != ""), None
            cells = values.null_unless(cells, ~values.is_missing(cells))
        elif cells.dtype.is_float():
            # pandas writes a missing number as NaN, which polars takes to be above every other.
            cells = cells.fill_nan(None)
        converted = {"number": self._numbers, "boolean": self._booleans, "time": self._times}[kind](cells)
        has_invalid = converted.null_count() > cells.null_count()
        return converted, converted.is_null() & cells.is_not_null() if has_invalid else None

    def _numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype in (pl.Date, pl.Datetime):
            return cells.dt.epoch("s")
        if cells.dtype.is_float():
            return cells
        if cells.dtype != pl.String:
            # Arithmetic on narrow or unsigned integers would wrap round.
            return cells.cast(
                pl.Float64 if cells.dtype.is_decimal() else pl.Int128 if cells.dtype == pl.UInt64 else pl.Int64
            )
        if (whole := cells.cast(pl.Int64, strict=False)).null_count() == cells.null_count():
            return whole
        texts = cells.str.strip_chars(_UNITS).str.replace("\u2212", "-", literal=True)
        is_number = values.number(texts.fill_null(""), self._format).is_not_null()
        # That parser knows the decimal mark, but rounds to float32, in which 16,777,217 is its neighbour.
        mark = self._format.inferred.get(cells.name, ".")
        exact = texts.str.replace_all(f"[^-+0-9eE{mark}]", "").str.replace(",", ".").cast(pl.Float64, strict=False)
        return values.null_unless(exact, is_number).fill_null(values.label(cells, self._format))

    def _booleans(self, cells: pl.Series) -> pl.Series:
        if cells.dtype == pl.String and (labels := values.label(cells, self._format)).count() == cells.count():
            return labels == 1
        # A count of the stock is true if there is any.
        return self._numbers(cells) > 0

    def _times(self, cells: pl.Series) -> pl.Series:
        """Return datetimes in UTC, without a zone."""
        if cells.dtype == pl.Datetime:
            return cells.dt.convert_time_zone("UTC").dt.replace_time_zone(None).dt.cast_time_unit("us")
        distinct = cells.drop_nulls().unique(maintain_order=True)
        seconds = cells.replace_strict(
            distinct, times.seconds(distinct, self._format), default=None, return_dtype=pl.Int64
        )
        return (seconds.cast(pl.Int64) * 10**6).cast(pl.Datetime("us"))
