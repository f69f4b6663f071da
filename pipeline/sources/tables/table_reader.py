"""Read a source's tables part by part, and count the rows that are read and left out."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import ITEM_ID, LABEL, SPLIT, TRAIN, USER_ID
from pipeline.errors import RecmillError
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS, TAG_ROWS
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.columns import (
    Column,
    TableStream,
)
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.formats import open_part
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.validation import ParsedPart, Preprocessor, empty_table, parse_part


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
            return empty_table(columns)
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
                    parsed = parse_part(file, table, positions, self._reading, preprocess)
                self._count(table, parsed)
                parts.append(parsed.rows)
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

    def _open(
        self, table: str, part: Part, columns: Sequence[Column], separator: str | None = None
    ) -> AbstractContextManager[TableStream]:
        return open_part(part, table, self.files.layout, self._reading, columns, self._column_names, separator)

    def _count(self, table: str, parsed: ParsedPart) -> None:
        self.rows_in[table] += parsed.rows_in
        for reason, count in parsed.dropped.items():
            self.dropped[f"{table}_{reason}"] = self.dropped.get(f"{table}_{reason}", 0) + count


def _with_split(rows: pl.DataFrame, split: str) -> pl.DataFrame:
    return rows.with_columns(pl.lit(split, pl.Categorical).alias(SPLIT))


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
