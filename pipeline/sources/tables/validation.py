"""Parse the cells of one file into typed columns. A bad row is reported with its file and line, or counted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import NANOSECOND
from pipeline.errors import RecmillError
from pipeline.sorting import map_codes
from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.sources.tables.columns import (
    FIELD_COUNT,
    LINE,
    AmbiguousError,
    Column,
    TableStream,
    TextFormat,
)
from pipeline.sources.tables.typed_cells import to_text
from pipeline.sources.tables.values import is_missing

# Corrects the cells of a block before they are parsed.
Preprocessor = Callable[[pl.DataFrame], pl.DataFrame]


@dataclass(frozen=True)
class ParsedPart:
    """Holds a file's valid rows, the number of rows that it has, and the number that were left out for each reason."""

    rows: pl.DataFrame
    rows_in: int
    dropped: dict[str, int]


def parse_part(
    file: TableStream, table: str, positions: Mapping[Column, int], reading: Reading, preprocess: Preprocessor | None
) -> ParsedPart:
    """Parse one file block by block, and raise on its first bad row unless bad rows are skipped."""
    text_format = TextFormat(reading.decimal, reading.date_format, file.semicolons)
    # The strings of interactions repeat, and take a quarter of the memory as categoricals.
    string_dtype = pl.Categorical if table == INTERACTION_ROWS else pl.String
    parts = [empty_table(list(positions)).cast({pl.String: string_dtype})]
    rows_in = bad_rows = 0
    for block in file.blocks({column.name: index for column, index in positions.items()}):
        if preprocess:
            block = preprocess(block)
        rows = block.filter(pl.col(FIELD_COUNT) == len(file.header))
        values, is_invalid = {}, {}
        for column, index in positions.items():
            cells = rows[column.name]
            try:
                values[column.name] = _parse(column, cells, text_format, string_dtype)
            except AmbiguousError as error:
                raise _ambiguous_value_error(error, file, index, cells, rows[LINE]) from None
            is_invalid[column.name] = _is_invalid(column, cells, values[column.name])
            if column.fraction:
                fractions = column.fraction(cells, values[column.name], text_format)
                if (fractions > 0).any():
                    values[NANOSECOND] = fractions
        invalid_cells = pl.DataFrame(is_invalid)
        valid = pl.DataFrame(values).filter(~invalid_cells.max_horizontal())
        if valid.height < block.height and reading.bad_rows != "skip":
            raise _bad_row_error(file, positions, block, invalid_cells)
        rows_in += block.height
        bad_rows += block.height - valid.height
        parts.append(valid.cast({pl.String: string_dtype}))
    part = pl.concat(parts, how="diagonal")
    rows = part.with_columns(_finish(column, part[column.name]) for column in positions)
    return ParsedPart(rows, rows_in, {"bad_row": bad_rows})


def empty_table(columns: Sequence[Column]) -> pl.DataFrame:
    """Return a table of these columns without rows."""
    no_texts = pl.Series([], dtype=pl.String)
    return pl.DataFrame({column.name: column.parse(no_texts, TextFormat()) for column in columns})


def _parse(column: Column, cells: pl.Series, text_format: TextFormat, string_dtype: type[pl.DataType]) -> pl.Series:
    """Turn text or typed cells into the column's values, with null for each invalid cell."""
    if cells.dtype == pl.String:
        return column.parse(cells, text_format)
    if column.convert:
        return column.convert(cells, text_format)
    # polars formats numbers with a point, whatever the recipe says of text files.
    text_format = replace(text_format, decimal=".")
    if cells.dtype == pl.List or cells.is_empty():
        return column.parse(to_text(cells), text_format)
    # Ids repeat, so each distinct one in the block is formatted only once.
    distinct = cells.unique()
    values = column.parse(to_text(distinct), text_format)
    if values.dtype == pl.String:
        values = values.cast(string_dtype)
    indexes = cells.to_physical().replace_strict(distinct.to_physical(), pl.int_range(len(distinct), eager=True))
    return values.gather(indexes)


def _is_invalid(column: Column, cells: pl.Series, values: pl.Series) -> pl.Series:
    if column.may_be_empty and values.has_nulls():
        return values.is_null() & ~is_missing(cells)
    return values.is_null()


def _finish(column: Column, values: pl.Series) -> pl.Series:
    """Apply `column.finish`, to only the distinct values of a categorical."""
    if values.dtype != pl.Categorical:
        return column.finish(values)
    distinct = values.unique()
    finished = column.finish(distinct.cast(pl.String)).cast(pl.Categorical)
    return values if finished.equals(distinct) else map_codes(values.to_physical(), distinct.to_physical(), finished)


def _ambiguous_value_error(
    error: AmbiguousError, file: TableStream, column_index: int, cells: pl.Series, lines: pl.Series
) -> RecmillError:
    texts = to_text(cells)
    row = texts.str.contains(error.text, literal=True).arg_true()[0]
    return RecmillError(
        f"{file.row_prefix} {lines[row]}: {file.header[column_index]} {texts[row]!r} {error.reason}.\n{error.remedy}"
    )


def _bad_row_error(
    file: TableStream, positions: Mapping[Column, int], block: pl.DataFrame, invalid_cells: pl.DataFrame
) -> RecmillError:
    """Describe a block's first bad row. `invalid_cells` has a flag per column, for each row of the right width."""
    has_width = block[FIELD_COUNT] == len(file.header)
    is_bad = (~has_width).scatter(has_width.arg_true(), invalid_cells.max_horizontal())
    # All rows before the first bad one have the right width, so it has the same index in `invalid_cells`.
    index = is_bad.arg_true()[0]
    row = block.slice(index, 1)
    line, width, header = row[LINE].item(), row[FIELD_COUNT].item(), file.header
    if width != len(header):
        names = ", ".join(header[:8]) + (", …" if len(header) > 8 else "")
        fields = "1 field" if width == 1 else f"{width} fields"
        problem = f"it has {fields}, not {len(header)} ({names})"
    else:
        is_invalid = invalid_cells.row(index, named=True)
        column = next(column for column in positions if is_invalid[column.name])
        problem = f"{header[positions[column]]} {to_text(row[column.name]).item()[:40]!r} is not {column.expected}"
    return RecmillError(
        f"{file.row_prefix} {line}: {problem}.\nFix the line, or skip such lines with --set source.bad_rows=skip."
    )
