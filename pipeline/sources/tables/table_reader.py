"""Read a source's tables into validated, typed columns. A bad row is reported with its file and line, or counted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import ITEM_ID, LABEL, NANOSECOND, SPLIT, TRAIN, USER_ID
from pipeline.errors import RecmillError
from pipeline.sorting import map_codes
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS, TAG_ROWS
from pipeline.sources.tables import delimited, limits
from pipeline.sources.tables.archive import Part, unpacked_name
from pipeline.sources.tables.columns import (
    FIELD_COUNT,
    LINE,
    AmbiguousError,
    Column,
    TableStream,
    TextFormat,
)
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.json_lists import open_json_lists
from pipeline.sources.tables.parquet import open_parquet
from pipeline.sources.tables.sequences import open_sequences
from pipeline.sources.tables.text import line_blocks, reject_utf8_copy
from pipeline.sources.tables.typed_cells import to_text
from pipeline.sources.tables.values import is_missing

# Corrects the cells of a block before they are parsed.
Preprocessor = Callable[[pl.DataFrame], pl.DataFrame]


class TableReader:
    """Reads the tables of one source, and counts the rows that it reads and drops.

    Args:
        files: The files of each table.
        reading: The recipe's settings for layout, encoding, quoting, numbers, dates and bad rows.
        column_names: The columns of interactions that have no header.

    Attributes:
        rows_in: The number of rows in each table's files. Held-out files count as interactions.
        dropped: The number of rows that were left out, by table and reason.
        has_sequences: Whether each line of the interactions is a user followed by that user's items.
    """

    def __init__(self, files: SourceFiles, reading: Reading, column_names: Sequence[str] = ()) -> None:
        self.files, self._reading = files, reading
        self._column_names = column_names or files.layout.column_names
        self.has_sequences = (reading.layout or files.layout.lines) == "sequences"
        self.rows_in: dict[str, int] = {}
        self.dropped: dict[str, int] = {}

    def header(self, table: str, columns: Sequence[Column]) -> list[str]:
        """Return the column names of the table's first part. `columns` help to tell a header from a title line."""
        with self._open(table, self.files.parts[table][0], columns) as file:
            return file.header

    def sample(self, table: str, columns: Sequence[Column], name: str) -> pl.Series:
        """Return the unparsed cells of the column `name` in the table's first block."""
        with self._open(table, self.files.parts[table][0], columns) as file:
            # A partition column is not in the file, so the first column is read too, to give the block its length.
            blocks = file.blocks({"first": 0, "cells": file.header.index(name)})
            return next((block["cells"] for block in blocks), pl.Series([], dtype=pl.String))

    def stored_dtypes(self, table: str, columns: Sequence[Column]) -> dict[str, list[pl.DataType]]:
        """Return, by column name, the dtype of the column's unparsed cells in each part of the table."""
        dtypes: dict[str, list[pl.DataType]] = {column.name: [] for column in columns}
        for part in self.files.parts[table]:
            with self._open(table, part, columns) as file:
                for column in columns:
                    # A column that is absent or repeated counts as text here, and `read` reports it.
                    index = column.position_in(file.header)
                    if index is None or file.header.count(file.header[index]) > 1:
                        dtypes[column.name].append(pl.String())
                    else:
                        dtypes[column.name].append(file.dtype(file.header[index]))
        return dtypes

    def read(
        self,
        table: str,
        columns: Sequence[Column],
        separator: str | None = None,
        preprocess: Preprocessor | None = None,
    ) -> pl.DataFrame:
        """Read and validate all parts of a table.

        Args:
            table: The table's name, such as INTERACTION_ROWS.
            columns: The columns to read.
            separator: The field separator of a file without a header. `columns` must then list all of the file's
                columns, in order.
            preprocess: Corrects each block before it is parsed.

        Returns:
            The valid rows, in file order. A table that the source lacks has no rows. If there is a column NANOSECOND,
            it is null in the blocks that have whole seconds only. The interactions are followed by the rows of any
            held-out files, and then have a column SPLIT. Sequences give only the two ids, and a LABEL of 1.
        """
        if table not in self.files.parts:
            return _empty_table(columns)
        self.rows_in[table] = self.dropped[f"{table}_bad_row"] = 0
        if table != INTERACTION_ROWS:
            return self._read_files(table, [table], columns, separator, preprocess)[table]

        if self.has_sequences:
            columns = [replace(c, headers=(c.name,)) for c in columns if c.name in (USER_ID, ITEM_ID)]
            preprocess = None
        held_out = [split for split in HELD_OUT_ROWS if split in self.files.parts]
        found = self._read_files(table, [table, *held_out], columns, separator, preprocess)
        rows = found.pop(table)
        if held_out:
            if SPLIT not in rows.columns:
                rows = _with_split(rows, TRAIN)
            rows = pl.concat([rows, *(_with_split(found[split], split) for split in held_out)], how="diagonal")
        return rows.with_columns(pl.lit(1, pl.Int8).alias(LABEL)) if self.has_sequences else rows

    def _read_files(
        self,
        table: str,
        groups: Sequence[str],
        columns: Sequence[Column],
        separator: str | None,
        preprocess: Preprocessor | None,
    ) -> dict[str, pl.DataFrame]:
        """Read each of the `groups` of files, which are keys of `SourceFiles.parts` and all have the table's form."""
        found, headers = {}, []
        for group in groups:
            parts = []
            for part in self.files.parts[group]:
                with self._open(table, part, columns, separator) as file:
                    headers.append(set(map(header_key, file.header)) - {""})
                    if headers[-1] != headers[0]:
                        raise RecmillError(
                            f"{part} has other columns than {self.files.describe(table)}.\n"
                            "Give every part of a table the same columns."
                        )
                    positions = _find_columns(str(part), file.header, columns)
                    parts.append(self._read_part(table, file, positions, preprocess))
            found[group] = pl.concat(parts, how="diagonal")
            if found[group].is_empty() and table in {INTERACTION_ROWS, *self.files.layout.required} - {TAG_ROWS}:
                has_lines = self.has_sequences and table == INTERACTION_ROWS
                remedy = ", and that its lines are a user and items with blanks between them" if has_lines else ""
                raise RecmillError(
                    f"{self.files.describe(group)} holds no rows that can be read.\n"
                    f"Check that the file is complete{remedy}."
                )
        return found

    def read_unique_by_id(
        self,
        table: str,
        columns: Sequence[Column],
        separator: str | None = None,
        preprocess: Preprocessor | None = None,
    ) -> pl.DataFrame:
        """Read a table as `read` does, and keep only the last row of each id. The id is the first of `columns`."""
        rows = self.read(table, columns, separator, preprocess)
        kept = rows.unique(columns[0].name, keep="last", maintain_order=True)
        self.dropped[f"{table}_repeated_id"] = rows.height - kept.height
        return kept

    @contextmanager
    def _open(
        self, table: str, part: Part, columns: Sequence[Column], separator: str | None = None
    ) -> Iterator[TableStream]:
        layout, file_name, name = self.files.layout, str(part), unpacked_name(part.member)
        encoding, quoting = self._reading.encoding or layout.encoding, self._reading.quoting or layout.quoting
        has_sequences = table == INTERACTION_ROWS and self.has_sequences
        with part.open() as stream:
            if name.endswith((".parquet", ".pq")):
                if has_sequences:
                    raise RecmillError(
                        f"{file_name} is Parquet, but sequences are lines of text.\nUse --set source.layout=table."
                    )
                yield _add_partition_columns(open_parquet(stream, file_name), part.member)
                return
            if name.endswith(".json"):
                yield open_json_lists(stream.read(), file_name)
                return
            if encoding != "utf-8" and not self._reading.encoding:
                reject_utf8_copy(stream, encoding, file_name)
                stream.seek(0)
            max_length = limits.SEQUENCE_CHARACTERS if has_sequences else limits.LINE_CHARACTERS
            lines = line_blocks(stream, encoding, file_name, max_length)
            if has_sequences:
                yield open_sequences(lines, file_name)
            elif separator:
                yield delimited.open_without_header(lines, file_name, columns, separator)
            elif table == INTERACTION_ROWS and self._column_names:
                file = delimited.open_with_names(lines, file_name, self._column_names, quoting)
                yield _add_partition_columns(file, part.member)
            else:
                file = delimited.open_with_header(lines, file_name, columns, quoting)
                yield _add_partition_columns(file, part.member)

    def _read_part(
        self, table: str, file: TableStream, positions: Mapping[Column, int], preprocess: Preprocessor | None
    ) -> pl.DataFrame:
        """Parse one file block by block, and raise on its first bad row unless bad rows are skipped."""
        text_format = TextFormat(self._reading.decimal, self._reading.date_format, file.semicolons)
        # The strings of interactions repeat, and take a quarter of the memory as categoricals.
        string_dtype = pl.Categorical if table == INTERACTION_ROWS else pl.String
        parts = [_empty_table(list(positions)).cast({pl.String: string_dtype})]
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
            if valid.height < block.height and self._reading.bad_rows != "skip":
                raise _bad_row_error(file, positions, block, invalid_cells)
            self.rows_in[table] += block.height
            self.dropped[f"{table}_bad_row"] += block.height - valid.height
            parts.append(valid.cast({pl.String: string_dtype}))
        part = pl.concat(parts, how="diagonal")
        return part.with_columns(_finish(column, part[column.name]) for column in positions)


def _with_split(rows: pl.DataFrame, split: str) -> pl.DataFrame:
    return rows.with_columns(pl.lit(split, pl.Categorical).alias(SPLIT))


def _empty_table(columns: Sequence[Column]) -> pl.DataFrame:
    no_texts = pl.Series([], dtype=pl.String)
    return pl.DataFrame({column.name: column.parse(no_texts, TextFormat()) for column in columns})


def _find_columns(file_name: str, header: list[str], columns: Sequence[Column]) -> dict[Column, int]:
    """Return the header index of each column that the file has."""
    positions = {}
    for column in columns:
        index = column.position_in(header)
        if index is None and not column.optional:
            example = ",".join(other.headers[0] for other in columns if not other.optional)
            raise RecmillError(
                f"{file_name} has no header with a column {column.headers[0]}.\n"
                f"Begin it with a line that names its columns, such as {example}."
            )
        if index is None:
            continue
        if sum(header_key(name) == header_key(header[index]) for name in header) > 1:
            raise RecmillError(f"{file_name} has more than one column called {header[index]!r}.\nRename or remove one.")
        positions[column] = index
    return positions


def _add_partition_columns(file: TableStream, member: str) -> TableStream:
    """Add a constant column for each folder such as split=train/, which Spark and pyarrow leave out of the files."""
    partitions = {}
    for folder in PurePosixPath(member).parent.parts:
        name, equals, value = unquote(folder).partition("=")
        if equals and name not in file.header:
            partitions[name] = value.removeprefix("__HIVE_DEFAULT_PARTITION__")
    if not partitions:
        return file
    header, stored_width = [*file.header, *partitions], len(file.header)

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        stored = {name: index for name, index in positions.items() if index < stored_width}
        constants = {name: pl.lit(partitions[header[positions[name]]]) for name in positions if name not in stored}
        for block in file.blocks(stored):
            yield block.with_columns(pl.col(FIELD_COUNT) + len(partitions), **constants)

    def dtype(name: str) -> pl.DataType:
        return pl.String() if name in partitions else file.dtype(name)

    return replace(file, header=header, blocks=blocks, dtype=dtype)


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
