"""Delimited text as a sheet: with a header and quoting, or in a publisher's fixed columns."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl
import pyarrow as pa

from pipeline.errors import RecmillError
from pipeline.sources.catalog import Quoting
from pipeline.sources.tables.columns import LINE, WIDTH, Column, OpenTable

# How far down a file its header may stand, below a title or blank lines.
HEADER_LINES = 20
SEPARATORS = ",;\t|"

_FIELDS = "#fields"
_DIALECTS: dict[Quoting, dict[str, Any]] = {
    "double": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}


def with_header(blocks: Iterator[pl.Series], place: str, columns: Sequence[Column], quoting: Quoting) -> OpenTable:
    """The header is the line that names the most of `columns`, and of such lines the first with the most words."""
    top = pl.Series([], dtype=pl.String)
    for block in blocks:
        top = pl.concat([top, block])
        if len(top) >= HEADER_LINES:
            break

    def fitness(header: list[str]) -> tuple[int, int]:
        named = sum(column.position_in(header) is not None for column in columns)
        return named, sum(bool(re.search(r"[^\W\d]", name)) for name in header)

    dialect = {"skipinitialspace": True, **_DIALECTS[quoting]}
    candidates = [
        ([name.strip() for name in next(csv.reader([line], delimiter=separator, **dialect), [])], number, separator)
        for number, line in enumerate(top[:HEADER_LINES] if len(top) else [""], start=1)
        for separator in SEPARATORS
    ]
    header, number, separator = max(candidates, key=lambda candidate: fitness(candidate[0]))
    below = itertools.chain([top[number:]], blocks)
    rows = _quoted(below, number + 1, place, {"delimiter": separator, **dialect})
    return OpenTable(f"{place}, line", header, partial(_picked, rows, header), semicolons=separator == ";")


def without_header(blocks: Iterator[pl.Series], place: str, columns: Sequence[Column], separator: str) -> OpenTable:
    """`columns` are all the file's, in order. There is no quoting."""
    fields = pl.col(_FIELDS).str.split(separator)
    if any(column.free_text for column in columns):
        plain = f"([^{re.escape(separator[0])}]*)"
        pattern = f"^{re.escape(separator).join('(.*)' if column.free_text else plain for column in columns)}$"
        groups = pl.concat_list(pl.col(_FIELDS).str.extract_groups(pattern).struct.unnest())
        fields = pl.when(pl.col(_FIELDS).str.contains(pattern)).then(groups).otherwise(fields)

    def rows() -> Iterator[pl.DataFrame]:
        first_line = 1
        for lines in blocks:
            yield _numbered(lines, first_line).with_columns(fields.alias(_FIELDS))
            first_line += len(lines)

    header = [column.headers[0] for column in columns]
    return OpenTable(f"{place}, line", header, partial(_picked, rows(), header))


def _numbered(lines: pl.Series, first_line: int) -> pl.DataFrame:
    return lines.alias(_FIELDS).to_frame().with_row_index(LINE, offset=first_line)


def _quoted(
    blocks: Iterator[pl.Series], first_line: int, place: str, dialect: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    special = [] if "quoting" in dialect else ['"', dialect.get("escapechar", '"')]
    for lines in blocks:
        if not special or not lines.str.contains_any(special).any():
            # Ratings are seldom quoted, and splitting them in polars is many times faster.
            yield _numbered(lines, first_line).with_columns(pl.col(_FIELDS).str.split(dialect["delimiter"]))
            first_line += len(lines)
            continue
        rows, line_count = _parse_quoted(lines, blocks, first_line, place, dialect)
        yield rows
        first_line += line_count


def _parse_quoted(
    lines: pl.Series, later_blocks: Iterator[pl.Series], first_line: int, place: str, dialect: Mapping[str, Any]
) -> tuple[pl.DataFrame, int]:
    """The block's rows, and those of the next if a quoted field runs on into it."""
    line_count = 0

    def source() -> Iterator[str]:
        nonlocal line_count
        for block in itertools.chain([lines], later_blocks):
            line_count += len(block)
            yield from (block + "\n").to_list()

    records = csv.reader(source(), strict=True, **dialect)
    numbers: list[int] = []
    rows = []
    while not numbers or records.line_num < line_count:
        numbers.append(first_line + records.line_num)
        try:
            rows.append(next(records))
        except csv.Error as error:
            raise RecmillError(
                f"{place}, line {numbers[-1]}: a quoted field does not end as it should ({error}).\nClose the "
                "quote and write any quote inside the field twice, or --set source.quoting=none or backslash."
            ) from None
    # polars itself builds a column of lists many times more slowly.
    columns = {LINE: pa.array(numbers, pa.uint32()), _FIELDS: pa.array(rows, pa.list_(pa.string()))}
    return pl.DataFrame(pa.table(columns)), line_count


def _picked(rows: Iterable[pl.DataFrame], header: list[str], positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
    fields = pl.col(_FIELDS)
    texts = [fields.list.get(at, null_on_oob=True).str.strip_chars().alias(name) for name, at in positions.items()]
    # Files that were joined with cat repeat their header, and their BOM.
    blanks, names = " \t\xa0\ufeff", "".join(header)
    is_row = ~fields.list.join("").str.strip_chars(blanks).is_in(["", names])
    # Joining is slow, and the first field clears nearly every block.
    has_other_lines = pl.lit(names).str.starts_with(fields.list.first().fill_null("").str.strip_chars(blanks)).any()
    for block in rows:
        kept = block.filter(is_row) if block.select(has_other_lines).item() else block
        yield kept.select(LINE, fields.list.len().alias(WIDTH), *texts).fill_null("")
