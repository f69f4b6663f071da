"""A source's tables as typed columns. A bad row is named by its file and line, or counted."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.errors import RecmillError
from pipeline.ordering import translated
from pipeline.sources.catalog import INTERACTION_ROWS, TAG_ROWS
from pipeline.sources.tables import delimited
from pipeline.sources.tables.archive import plain_name
from pipeline.sources.tables.columns import LINE, WIDTH, AmbiguousError, Column, Notation, OpenTable, header_key
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.parquet import parquet_sheet
from pipeline.sources.tables.text import line_blocks, refuse_utf8
from pipeline.sources.tables.values import is_missing

Mend = Callable[[pl.DataFrame], pl.DataFrame]


class RecordReader:
    def __init__(self, files: SourceFiles, reading: Reading) -> None:
        self.files, self._reading = files, reading
        # The rows in each table's files, and those that were left out, by table and reason.
        self.rows_in: dict[str, int] = {}
        self.dropped: dict[str, int] = {}

    def header(self, table: str, columns: Sequence[Column]) -> list[str]:
        """The names in the table's first part. `columns` help to tell its header from a title."""
        with self._open(self.files.members[table][0], columns, None) as sheet:
            return sheet.header

    def sample(self, table: str, columns: Sequence[Column], name: str) -> pl.Series:
        """The first block's text in the column called `name`."""
        with self._open(self.files.members[table][0], columns, None) as sheet:
            blocks = sheet.blocks({"id": 0, "text": sheet.header.index(name)})
            return next((block["text"] for block in blocks), pl.Series([], dtype=pl.String))

    def read(
        self, table: str, columns: Sequence[Column], separator: str | None = None, mend: Mend = lambda texts: texts
    ) -> pl.DataFrame:
        """A table that the source lacks is empty. `mend` sees the text of each block before it is parsed.

        With a `separator`, the file has no header and `columns` are all of its own, in order.
        """
        if table not in self.files.members:
            return _empty(columns)
        self.rows_in[table] = self.dropped[f"{table}_bad_row"] = 0
        parts, headers = [], []
        for member in self.files.members[table]:
            with self._open(member, columns, separator) as sheet:
                place = self.files.archive.describe(member)
                headers.append(set(map(header_key, sheet.header)) - {""})
                if headers[-1] != headers[0]:
                    raise RecmillError(
                        f"{place} has other columns than {self.files.describe(table)}.\n"
                        "Give every part of a table the same ones."
                    )
                parts.append(self._typed(table, sheet, _positions(place, sheet.header, columns), mend))
        rows = pl.concat(parts)
        if rows.is_empty() and table in {INTERACTION_ROWS, *self.files.layout.required} - {TAG_ROWS}:
            raise RecmillError(
                f"{self.files.describe(table)} holds no rows that can be read.\nCheck that it is complete."
            )
        return rows

    def read_by_id(
        self, table: str, columns: Sequence[Column], separator: str | None = None, mend: Mend = lambda texts: texts
    ) -> pl.DataFrame:
        """The same, with only the last row of each id in the first column."""
        rows = self.read(table, columns, separator, mend)
        kept = rows.unique(columns[0].name, keep="last", maintain_order=True)
        self.dropped[f"{table}_repeated_id"] = rows.height - kept.height
        return kept

    @contextmanager
    def _open(self, member: str, columns: Sequence[Column], separator: str | None) -> Iterator[OpenTable]:
        archive, layout = self.files.archive, self.files.layout
        place, encoding = archive.describe(member), self._reading.encoding or layout.encoding
        with archive.open(member) as stream:
            if plain_name(member).endswith((".parquet", ".pq")):
                yield _with_partitions(parquet_sheet(stream, place), member)
                return
            if encoding != "utf-8" and not self._reading.encoding:
                refuse_utf8(stream, encoding, place)
                stream.seek(0)
            lines = line_blocks(stream, encoding, place)
            if separator:
                yield delimited.without_header(lines, place, columns, separator)
            else:
                quoting = self._reading.quoting or layout.quoting
                yield _with_partitions(delimited.with_header(lines, place, columns, quoting), member)

    def _typed(self, table: str, sheet: OpenTable, positions: Mapping[Column, int], mend: Mend) -> pl.DataFrame:
        notation = Notation(self._reading.decimal, self._reading.date_format, sheet.semicolons)
        notation.shown.update({column.name: "." for column, at in positions.items() if at in sheet.typed})
        # The texts of interactions repeat, and take a quarter of the memory as categories.
        coded: dict[Any, Any] = {pl.String: pl.Categorical} if table == INTERACTION_ROWS else {}
        parts = [_empty(list(positions)).cast(coded)]
        for block in map(mend, sheet.blocks({column.name: at for column, at in positions.items()})):
            whole = block.filter(pl.col(WIDTH) == len(sheet.header))
            values = {column: _parsed(column, whole, notation, sheet, at) for column, at in positions.items()}
            invalid = {column: _is_invalid(column, whole[column.name], values[column]) for column in positions}
            is_good = ~pl.DataFrame({column.name: bad for column, bad in invalid.items()}).max_horizontal()
            good = pl.DataFrame({column.name: parsed for column, parsed in values.items()}).filter(is_good)
            if good.height < block.height and self._reading.bad_rows != "skip":
                row = block.join(whole.filter(is_good), on=LINE, how="anti").sort(LINE).row(0, named=True)
                faulty = [column for column, bad in invalid.items() if row[LINE] in whole[LINE].filter(bad)]
                raise RecmillError(
                    f"{sheet.place} {row[LINE]}: {_fault(row, faulty, positions, sheet.header)}.\n"
                    "Fix the line, or skip such lines with --set source.bad_rows=skip."
                )
            self.rows_in[table] += block.height
            self.dropped[f"{table}_bad_row"] += block.height - good.height
            parts.append(good.cast(coded))
        rows = pl.concat(parts)
        return rows.with_columns(_finished(column, rows[column.name]) for column in positions)


def _empty(columns: Sequence[Column]) -> pl.DataFrame:
    no_texts = pl.Series([], dtype=pl.String)
    return pl.DataFrame({column.name: column.parse(no_texts, Notation()) for column in columns})


def _finished(column: Column, values: pl.Series) -> pl.Series:
    if values.dtype != pl.Categorical:
        return column.finish(values)
    distinct = values.unique()
    finished = column.finish(distinct.cast(pl.String)).cast(pl.Categorical)
    return values if finished.equals(distinct) else translated(values.to_physical(), distinct.to_physical(), finished)


def _positions(place: str, header: list[str], columns: Sequence[Column]) -> dict[Column, int]:
    positions = {}
    for column in columns:
        at = column.position_in(header)
        if at is None and not column.optional:
            raise RecmillError(
                f"{place} has no header with a column {column.headers[0]}.\nBegin it with a line that names its "
                f"columns, such as {','.join(other.headers[0] for other in columns if not other.optional)}."
            )
        if at is None:
            continue
        if sum(header_key(name) == header_key(header[at]) for name in header) > 1:
            raise RecmillError(f"{place} has more than one column called {header[at]!r}.\nRename or remove one.")
        positions[column] = at
    return positions


def _with_partitions(sheet: OpenTable, member: str) -> OpenTable:
    """Folders such as split=train/ are columns that Spark and pyarrow leave out of the files."""
    folders = [unquote(part).partition("=") for part in PurePosixPath(member).parent.parts]
    constants = {name: value for name, equals, value in folders if equals and name not in sheet.header}
    if not constants:
        return sheet
    header, stored = [*sheet.header, *constants], len(sheet.header)

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        texts = {name: constants[header[at]] for name, at in positions.items() if at >= stored}
        for block in sheet.blocks({name: at for name, at in positions.items() if at < stored}):
            yield block.with_columns(
                pl.col(WIDTH) + len(constants),
                *(pl.lit(text.removeprefix("__HIVE_DEFAULT_PARTITION__")).alias(name) for name, text in texts.items()),
            )

    return replace(sheet, header=header, blocks=blocks)


def _parsed(column: Column, rows: pl.DataFrame, notation: Notation, sheet: OpenTable, at: int) -> pl.Series:
    try:
        return column.parse(rows[column.name], notation)
    except AmbiguousError as error:
        row = rows.filter(pl.col(column.name).str.contains(error.text, literal=True)).row(0, named=True)
        raise RecmillError(
            f"{sheet.place} {row[LINE]}: {sheet.header[at]} {row[column.name]!r} {error.reason}.\n{error.remedy}"
        ) from None


def _is_invalid(column: Column, texts: pl.Series, values: pl.Series) -> pl.Series:
    return values.is_null() & ~is_missing(texts) if column.may_be_empty and values.has_nulls() else values.is_null()


def _fault(row: Mapping[str, object], faulty: list[Column], positions: Mapping[Column, int], header: list[str]) -> str:
    if not faulty:
        names = ", ".join(header[:8]) + (", …" if len(header) > 8 else "")
        return f"it has {row[WIDTH]} field{'s' * (row[WIDTH] != 1)}, not {len(header)} ({names})"
    column = faulty[0]
    return f"{header[positions[column]]} {str(row[column.name])[:40]!r} is not {column.expected}"
