"""Delimited text to typed columns, in blocks. A bad row is named by its file and line, or counted."""

import codecs
import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TextIO

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.archive import Archive

BLOCK_CHARACTERS = 8 << 20
# How far down a CSV file its header may stand, below a title or blank lines.
HEADER_LINES = 20
CSV_SEPARATORS = ",;\t"

_LINE, _FIELDS = "line", "fields"


@dataclass(frozen=True)
class Column:
    # As the publisher spells it.
    header: str
    name: str
    # From text to a value, or to null where the text is not what is `expected`.
    parse: Callable[[pl.Expr], pl.Expr] = lambda text: text
    expected: str = "text"
    may_be_empty: bool = False
    # It may hold the separator of a file that has no quoting.
    free_text: bool = False


class RecordReader:
    def __init__(self, archive: Archive, encoding: str, bad_rows: Literal["error", "skip"]) -> None:
        self._archive = archive
        self._encoding = encoding
        self._skip_bad_rows = bad_rows == "skip"
        # Bad rows, by file name.
        self.skipped: dict[str, int] = {}

    def read_dat(self, file: str, columns: Sequence[Column]) -> pl.DataFrame:
        """Fields separated by "::", with no header and no quoting."""
        fields = pl.col(_FIELDS).str.split("::")
        if any(column.free_text for column in columns):
            pattern = "::".join("(.*)" if column.free_text else "([^:]*)" for column in columns)
            groups = pl.concat_list(pl.col(_FIELDS).str.extract_groups(f"^{pattern}$").struct.unnest())
            fields = pl.when(pl.col(_FIELDS).str.contains(f"^{pattern}$")).then(groups).otherwise(fields)
        with self._text(file) as text:
            blocks = (block.with_columns(fields.alias(_FIELDS)) for block in _line_blocks(text))
            return self._typed(file, blocks, columns, range(len(columns)), len(columns))

    def read_csv(self, file: str, columns: Sequence[Column]) -> pl.DataFrame:
        """Quoted fields under a header, whose names may stand in any order and letter case."""
        wanted = [column.header.lower() for column in columns]
        with self._text(file) as text:
            for number, line in enumerate(itertools.islice(text, HEADER_LINES), start=1):
                for separator in CSV_SEPARATORS:
                    names = [name.strip().strip('"').lower() for name in line.split(separator)]
                    if all(names.count(name) == 1 for name in wanted):
                        blocks = self._csv_blocks(file, text, separator, first_line=number + 1)
                        return self._typed(file, blocks, columns, [*map(names.index, wanted)], len(names))
        raise RecmillError(
            f"{self._archive.describe(file)} has no header that names each of its columns once.\n"
            f"Begin it with the line {','.join(column.header for column in columns)}."
        )

    @contextmanager
    def _text(self, file: str) -> Iterator[TextIO]:
        encoding = "utf-8-sig" if codecs.lookup(self._encoding).name == "utf-8" else self._encoding
        try:
            with self._archive.open(file) as stream, io.TextIOWrapper(stream, encoding) as text:
                yield text
        except UnicodeError:
            raise RecmillError(
                f"{self._archive.describe(file)} is not {self._encoding} text.\nSave it as {self._encoding}, "
                "or name its encoding, as in --set source.encoding=cp1252."
            ) from None

    def _csv_blocks(self, file: str, text: TextIO, separator: str, first_line: int) -> Iterator[pl.DataFrame]:
        while block := _next_block(text):
            line_count = block.count("\n") + (not block.endswith("\n"))
            if '"' not in block:
                # Ratings are never quoted, and splitting them in polars is many times faster.
                yield _lines(block, first_line).with_columns(pl.col(_FIELDS).str.split(separator))
                first_line += line_count
                continue
            # A quoted field may run on past the end of the block.
            records = csv.reader(itertools.chain(io.StringIO(block), text), delimiter=separator, strict=True)
            numbers, rows = [], []
            while records.line_num < line_count:
                numbers.append(first_line + records.line_num)
                try:
                    rows.append(next(records))
                except csv.Error as error:
                    raise RecmillError(
                        f"{self._archive.describe(file)}, line {numbers[-1]}: a quoted field does not end as "
                        f"it should ({error}).\nClose the quote, and write any quote inside the field twice."
                    ) from None
            yield pl.DataFrame({_LINE: numbers, _FIELDS: rows}, {_LINE: pl.UInt32, _FIELDS: pl.List(pl.String)})
            first_line += records.line_num

    def _typed(
        self, file: str, blocks: Iterable[pl.DataFrame], columns: Sequence[Column], at: Sequence[int], width: int
    ) -> pl.DataFrame:
        """`at` says where each column stands among a row's `width` fields."""
        texts = {
            column.name: pl.col(_FIELDS).list.get(position, null_on_oob=True).str.strip_chars()
            for column, position in zip(columns, at, strict=True)
        }
        is_blank = pl.all_horizontal(pl.col(name).fill_null("") == "" for name in texts)
        values = [column.parse(pl.col(column.name)).alias(column.name) for column in columns]
        is_bad = (pl.col(_FIELDS).list.len() != width) | pl.any_horizontal(map(_is_invalid, columns))
        parts = [pl.DataFrame(schema=dict.fromkeys(texts, pl.String)).select(values)]
        self.skipped[file] = 0
        for block in blocks:
            rows = block.with_columns(**texts).filter(~is_blank).with_columns(bad=is_bad)
            bad = rows.filter("bad")
            if bad.height and not self._skip_bad_rows:
                raise RecmillError(
                    f"{self._archive.describe(file)}, line {bad[_LINE][0]}: {_fault(bad[:1], columns, width)}.\n"
                    "Fix the line, or skip such lines with --set source.bad_rows=skip."
                )
            self.skipped[file] += bad.height
            parts.append(rows.filter(~pl.col("bad")).select(values))
        return pl.concat(parts)


def _is_invalid(column: Column) -> pl.Expr:
    text = pl.col(column.name)
    unparsed = column.parse(text).is_null()
    return unparsed & (text != "") if column.may_be_empty else unparsed


def _fault(row: pl.DataFrame, columns: Sequence[Column], width: int) -> str:
    found = len(row[_FIELDS][0])
    if found != width:
        return f"it has {found} field{'s' * (found != 1)}, not {width} ({', '.join(c.header for c in columns)})"
    column = next(column for column in columns if row.select(_is_invalid(column)).item())
    return f"{column.header} {row[column.name][0][:40]!r} is not {column.expected}"


def _next_block(text: TextIO) -> str:
    return text.read(BLOCK_CHARACTERS) + text.readline()


def _lines(block: str, first_line: int) -> pl.DataFrame:
    lines = pl.Series(_FIELDS, [block.removesuffix("\n")]).str.split("\n")[0]
    return pl.DataFrame({_FIELDS: lines}).with_row_index(_LINE, offset=first_line)


def _line_blocks(text: TextIO) -> Iterator[pl.DataFrame]:
    first_line = 1
    while block := _next_block(text):
        lines = _lines(block, first_line)
        yield lines
        first_line += lines.height
