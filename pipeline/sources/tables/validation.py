"""Parse the cells of one file into typed columns. A bad row is reported with its file and line, or counted."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import ITEM_ID, NANOSECOND, TAG, TIMESTAMP, USER_ID, WEIGHT
from pipeline.errors import RecmillError
from pipeline.partitioned import Workspace
from pipeline.progress import log
from pipeline.sorting import dictionary_encode, map_codes
from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.sources.tables import times
from pipeline.sources.tables.chunks import ChunkedTable, concat_tables
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, AmbiguousError, Column, TableStream, TextFormat
from pipeline.sources.tables.missing import ERROR_CELL, is_error_cell, is_marked, missing_setting
from pipeline.sources.tables.totals import is_totals_row
from pipeline.sources.tables.values import is_missing, null_unless, to_text

# Corrects the cells of a block before they are parsed.
Preprocessor = Callable[[pl.DataFrame], pl.DataFrame]

_SKIP = "Fix the line, or skip such lines with --set source.bad_rows=skip."


@dataclass(frozen=True)
class ParsedPart:
    """Counts what was read from one file.

    Attributes:
        rows_in: The number of rows that the file has.
        dropped: The number of rows that were left out, by reason.
        examples: The place and the fault of the first row that was left out, by reason.
    """

    rows_in: int
    dropped: dict[str, int]
    examples: dict[str, str] = field(default_factory=dict)


def parse_part(
    file: TableStream,
    table: str,
    positions: Mapping[Column, int],
    reading: Reading,
    preprocess: Preprocessor | None,
    workspace: Workspace,
) -> tuple[ChunkedTable, ParsedPart]:
    """Return one file's valid rows and its counts. Raise on its first bad row, unless bad rows are skipped."""
    # The strings of interactions repeat, and take a quarter of the memory as categoricals.
    string_dtype = pl.Categorical if table == INTERACTION_ROWS else pl.String
    parser = _BlockParser(file, positions, reading, string_dtype)
    blocks = filter(len, file.blocks({column.name: index for column, index in positions.items()}))
    rows_in = 0

    def parsed_blocks() -> Iterator[pl.DataFrame]:
        nonlocal rows_in
        for block, following in itertools.pairwise(itertools.chain(blocks, [pl.DataFrame()])):
            rows_in += block.height
            yield parser.parse(preprocess(block) if preprocess else block, is_last=following.is_empty())
        if not rows_in:
            yield empty_table(list(positions)).cast({pl.String: string_dtype})

    rows = _finish(concat_tables(parsed_blocks(), workspace), positions, workspace)
    return rows, ParsedPart(rows_in, parser.dropped, parser.examples)


def empty_table(columns: Sequence[Column]) -> pl.DataFrame:
    """Return a table of these columns without rows."""
    no_texts = pl.Series([], dtype=pl.String)
    return pl.DataFrame({column.name: column.parse(no_texts, TextFormat()) for column in columns})


class _BlockParser:
    """Parses the blocks of one file in order, and counts the rows that it leaves out."""

    def __init__(
        self, file: TableStream, positions: Mapping[Column, int], reading: Reading, string_dtype: type[pl.DataType]
    ) -> None:
        self._file, self._reading, self._string_dtype = file, reading, string_dtype
        self._headers = {column: file.header[index] for column, index in positions.items()}
        self._names_in_file_order = [column.name for column in sorted(positions, key=positions.__getitem__)]
        self._text_format = TextFormat(reading.decimal, reading.date_format, file.semicolons)
        self.dropped = {"bad_row": 0}
        self.examples: dict[str, str] = {}

    def parse(self, block: pl.DataFrame, is_last: bool) -> pl.DataFrame:
        """Return the block's valid rows. `is_last` says whether the file ends with it."""
        is_totals = is_totals_row(block, self._names_in_file_order, is_last)
        block = self._drop(block, is_totals, "totals_row", "it is a row of totals")
        for column in self._headers if self._reading.missing else ():
            block = self._apply_markers(block, column)
        block = self._empty_error_cells(block)

        has_width = block[FIELD_COUNT].eq_missing(len(self._file.header))
        values, invalid_cells = self._parse_cells(block.filter(has_width))
        valid = values.filter(~invalid_cells.max_horizontal())
        if valid.height < block.height:
            is_bad = (~has_width).scatter(has_width.arg_true(), invalid_cells.max_horizontal())
            # All rows before the first bad one have the right width, so it has the same index in `invalid_cells`.
            index = is_bad.arg_true()[0]
            problem, remedy = self._explain(block.slice(index, 1), invalid_cells.slice(index, 1))
            if self._reading.bad_rows != "skip":
                raise RecmillError(f"{self._place(block, is_bad)}: {problem}.\n{remedy}")
            self._drop(block, is_bad, "bad_row", problem)
        return valid.cast({pl.String: self._string_dtype})

    def _place(self, block: pl.DataFrame, flags: pl.Series) -> str:
        """Return the file and line of the first flagged row."""
        return f"{self._file.row_prefix} {block[LINE].filter(flags)[0]}"

    def _drop(self, block: pl.DataFrame, flags: pl.Series, reason: str, problem: str) -> pl.DataFrame:
        """Count the flagged rows under `reason`, and return the others."""
        if not flags.any():
            return block
        self.dropped[reason] = self.dropped.get(reason, 0) + int(flags.sum())
        self.examples.setdefault(reason, f"{self._place(block, flags)}: {problem}")
        return block.filter(~flags)

    def _apply_markers(self, block: pl.DataFrame, column: Column) -> pl.DataFrame:
        """Empty the column's cells that source.missing names, or drop their rows if the column is required."""
        cells = block[column.name]
        # Among quantities, -1 is a return.
        if column.name == WEIGHT or not (marked := is_marked(cells, self._reading.missing)).any():
            return block
        if not _is_required(column):
            return block.with_columns(_emptied(cells, marked))
        # A line that is cut short stays a bad row.
        marked &= block[FIELD_COUNT].eq_missing(len(self._file.header))
        return self._drop(block, marked, f"missing_{column.name}", f"{self._headers[column]} is missing")

    def _empty_error_cells(self, block: pl.DataFrame) -> pl.DataFrame:
        """Empty a spreadsheet's error cells, with a warning, in the columns that may be empty. A tag is any text."""
        suspects = {flag.name for flag in block.select(pl.col(pl.String).str.starts_with("#").any()) if flag.item()}
        for column, header in self._headers.items():
            if column.name == TAG or column.name not in suspects:
                continue
            cells = block[column.name]
            if (is_error := cells.str.contains(ERROR_CELL)).any() and not _is_required(column):
                where, text = self._place(block, is_error), cells.filter(is_error)[0]
                log.warning(
                    "read: %s: %s %r is a spreadsheet's error. Such cells are read as empty.", where, header, text
                )
                block = block.with_columns(_emptied(cells, is_error))
        return block

    def _parse_cells(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the values of the rows' cells, and the flags of the invalid ones in each column that has any."""
        values, is_invalid = {}, {FIELD_COUNT: pl.zeros(rows.height, pl.Boolean, eager=True)}
        for column, header in self._headers.items():
            cells = rows[column.name]
            try:
                values[column.name] = _parse(column, cells, self._text_format, self._string_dtype)
            except AmbiguousError as error:
                has_text = (texts := to_text(cells)).str.contains(error.text, literal=True)
                where, text = self._place(rows, has_text), texts.filter(has_text)[0]
                raise RecmillError(f"{where}: {header} {text!r} {error.reason}.\n{error.remedy}") from None
            if values[column.name].has_nulls():
                is_invalid[column.name] = _is_invalid(column, cells, values[column.name])
            if column.fraction:
                fractions = column.fraction(cells, values[column.name], self._text_format)
                if (fractions > 0).any():
                    values[NANOSECOND] = fractions
        return pl.DataFrame(values), pl.DataFrame(is_invalid)

    def _explain(self, row: pl.DataFrame, invalid_cells: pl.DataFrame) -> tuple[str, str]:
        """Return what is wrong with a bad row, and what to do about it."""
        width, header = row[FIELD_COUNT].item(), self._file.header
        if width is None:
            return "it cannot be decoded (source.encoding names the file's encoding)", _SKIP
        if width != len(header):
            names = ", ".join(header[:8]) + (", …" if len(header) > 8 else "")
            return f"it has {width} field{'s' * (width != 1)}, not {len(header)} ({names})", _SKIP
        is_invalid = invalid_cells.row(0, named=True)
        column = next(column for column in self._headers if is_invalid.get(column.name))
        text = (cell := to_text(row[column.name])).item()
        fault = "a spreadsheet's error" if is_error_cell(text) else f"not {column.expected}"
        problem = f"{self._headers[column]} {text[:40]!r} is {fault}"
        if column.name == TIMESTAMP and times.is_day_number(text):
            return problem, f"It may be a spreadsheet's count of days. {times.DAYS_REMEDY}."
        may_be_marker = is_missing(cell).item() or is_error_cell(text) or not any(map(str.isalnum, text))
        if may_be_marker and column.name != WEIGHT:
            effect = "leave such rows out" if _is_required(column) else "read such cells as empty"
            setting = missing_setting([*self._reading.missing, text])
            cases = ", as for a guest or in a row of totals" if column.name in (USER_ID, ITEM_ID) else ""
            return problem, f"If the value is missing{cases}, {effect} with {setting}. {_SKIP}"
        return problem, _SKIP


def _is_required(column: Column) -> bool:
    """Return whether an empty cell in this column makes a bad row."""
    return not column.may_be_empty and column.parse(pl.Series([""]), TextFormat()).has_nulls()


def _emptied(cells: pl.Series, flags: pl.Series) -> pl.Series:
    cells = null_unless(cells, ~flags)
    return cells.fill_null("") if cells.dtype == pl.String else cells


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
    distinct, indexes = dictionary_encode(cells)
    values = column.parse(to_text(distinct), text_format)
    if values.dtype == pl.String:
        values = values.cast(string_dtype)
    return values.gather(indexes)


def _is_invalid(column: Column, cells: pl.Series, values: pl.Series) -> pl.Series:
    return values.is_null() & ~is_missing(cells) if column.may_be_empty else values.is_null()


def _finish(rows: ChunkedTable, columns: Iterable[Column], workspace: Workspace) -> ChunkedTable:
    """Apply each column's `finish`. For a categorical, it is given only the distinct values of the whole file."""
    changes, schema = {}, rows.held.schema
    first = rows.partitions().first_row()
    for column in columns:
        if column.finish and schema[column.name] != pl.Categorical:
            # Only the interactions are ever spilled, and all their strings are categoricals.
            changes[column.name] = column.finish
        elif column.finish and not column.finish(text := first[column.name].cast(pl.String)).equals(text):
            distinct = rows.counts(column.name)[column.name]
            texts = distinct.cast(pl.String)
            if not (finished := column.finish(texts)).equals(texts):
                changes[column.name] = partial(_recode, distinct, finished.cast(pl.Categorical))
    if not changes:
        return rows

    def changed(chunk: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(chunk.to_dict() | {name: change(chunk[name]) for name, change in changes.items()})

    return concat_tables(map(changed, rows.partitions()), workspace)


def _recode(old: pl.Series, new: pl.Series, values: pl.Series) -> pl.Series:
    return map_codes(values.to_physical(), old.to_physical(), new)
