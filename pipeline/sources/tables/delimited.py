"""Split delimited text into columns, either by a header and quoting or by a publisher's fixed layout."""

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
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, Column, TableStream

# The header must be among this many first lines, since a title or blank lines may precede it.
HEADER_LINES = 20
SEPARATORS = ",;\t|"

_FIELDS = "#fields"
_DIALECTS: dict[Quoting, dict[str, Any]] = {
    "double": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}


def open_with_header(
    blocks: Iterator[pl.Series], file_name: str, columns: Sequence[Column], quoting: Quoting
) -> TableStream:
    """Open a text table that has a header, detecting the header's line and the separator.

    The header is the line that names the most of `columns`. Of such lines, the first with the most words wins.

    Args:
        blocks: The file's lines, in blocks.
        file_name: The file's name, for messages.
        columns: The columns that the header is expected to name.
        quoting: How a quote is escaped inside a quoted field.
    """
    top = _first_blocks(blocks)

    def header_score(header: list[str]) -> tuple[int, int]:
        named = sum(column.position_in(header) is not None for column in columns)
        return named, sum(bool(re.search(r"[^\W\d]", name)) for name in header)

    dialect = {"skipinitialspace": True, **_DIALECTS[quoting]}
    candidates = []
    for number, line in enumerate(top[:HEADER_LINES] if len(top) else [""], start=1):
        for separator in SEPARATORS:
            names = next(csv.reader([line], delimiter=separator, **dialect), [])
            candidates.append(([name.strip() for name in names], number, separator))
    header, number, separator = max(candidates, key=lambda candidate: header_score(candidate[0]))
    body = itertools.chain([top[number:]], blocks)
    rows = _split_fields(body, number + 1, file_name, {"delimiter": separator, **dialect})
    return TableStream(
        f"{file_name}, line", header, partial(_select_columns, rows, header), semicolons=separator == ";"
    )


def open_with_names(blocks: Iterator[pl.Series], file_name: str, names: Sequence[str], quoting: Quoting) -> TableStream:
    """Open a text table whose header is given as `names`. The separator is the one that gives so many fields."""
    top = _first_blocks(blocks)
    dialect = {"skipinitialspace": True, **_DIALECTS[quoting]}
    lines = [line for line in top[:HEADER_LINES] if line.strip()]

    def fit(separator: str) -> tuple[int, int]:
        widths = [len(next(csv.reader([line], delimiter=separator, **dialect))) for line in lines]
        # If none fits, the error is clearest with the separator that the file does have.
        return widths.count(len(names)), sum(widths)

    separator, header = max(f"{SEPARATORS} ", key=fit), list(names)
    rows = _split_fields(itertools.chain([top], blocks), 1, file_name, {"delimiter": separator, **dialect})
    return TableStream(
        f"{file_name}, line", header, partial(_select_columns, rows, header), semicolons=separator == ";"
    )


def _first_blocks(blocks: Iterator[pl.Series]) -> pl.Series:
    """Take blocks until they hold HEADER_LINES lines, and return those as one."""
    top = pl.Series([], dtype=pl.String)
    for block in blocks:
        top = pl.concat([top, block])
        if len(top) >= HEADER_LINES:
            break
    return top


def open_without_header(
    blocks: Iterator[pl.Series], file_name: str, columns: Sequence[Column], separator: str
) -> TableStream:
    """Open a text table that has neither a header nor quoting. `columns` are all of its columns, in order."""
    fields = pl.col(_FIELDS).str.split(separator)
    if any(column.may_contain_separator for column in columns):
        plain = f"([^{re.escape(separator[0])}]*)"
        pattern = (
            f"^{re.escape(separator).join('(.*)' if column.may_contain_separator else plain for column in columns)}$"
        )
        groups = pl.concat_list(pl.col(_FIELDS).str.extract_groups(pattern).struct.unnest())
        fields = pl.when(pl.col(_FIELDS).str.contains(pattern)).then(groups).otherwise(fields)

    def rows() -> Iterator[pl.DataFrame]:
        first_line = 1
        for lines in blocks:
            yield _number_lines(lines, first_line).with_columns(fields.alias(_FIELDS))
            first_line += len(lines)

    header = [column.headers[0] for column in columns]
    return TableStream(f"{file_name}, line", header, partial(_select_columns, rows(), header))


def _number_lines(lines: pl.Series, first_line: int) -> pl.DataFrame:
    return lines.alias(_FIELDS).to_frame().with_row_index(LINE, offset=first_line)


def _split_fields(
    blocks: Iterator[pl.Series], first_line: int, file_name: str, dialect: Mapping[str, Any]
) -> Iterator[pl.DataFrame]:
    """Split each block of lines into rows of fields, respecting quotes."""
    special = [] if "quoting" in dialect else ['"', dialect.get("escapechar", '"')]
    for lines in blocks:
        if not special or not lines.str.contains_any(special).any():
            # Ratings are seldom quoted, and splitting them in polars is many times faster.
            yield _number_lines(lines, first_line).with_columns(pl.col(_FIELDS).str.split(dialect["delimiter"]))
            first_line += len(lines)
            continue
        rows, line_count = _parse_quoted(lines, blocks, first_line, file_name, dialect)
        yield rows
        first_line += line_count


def _parse_quoted(
    lines: pl.Series, later_blocks: Iterator[pl.Series], first_line: int, file_name: str, dialect: Mapping[str, Any]
) -> tuple[pl.DataFrame, int]:
    """Parse a block with the csv module, and return its rows and the number of lines consumed.

    If a quoted field continues into the next block, that block is consumed too.
    """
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
                f"{file_name}, line {numbers[-1]}: a quoted field does not end as it should ({error}).\nClose the "
                "quote and write any quote inside the field twice, or --set source.quoting=none or backslash."
            ) from None
    # polars itself builds a column of lists many times more slowly.
    columns = {LINE: pa.array(numbers, pa.uint32()), _FIELDS: pa.array(rows, pa.list_(pa.string()))}
    return pl.DataFrame(pa.table(columns)), line_count


def _select_columns(
    rows: Iterable[pl.DataFrame], header: list[str], positions: Mapping[str, int]
) -> Iterator[pl.DataFrame]:
    """Yield the wanted fields as trimmed columns, without blank lines and repeated headers."""
    fields = pl.col(_FIELDS)
    texts = [
        fields.list.get(index, null_on_oob=True).str.strip_chars().alias(name) for name, index in positions.items()
    ]
    # Files that were joined with cat repeat their header, and their BOM.
    blanks, names = " \t\xa0\ufeff", "".join(header)
    is_data_row = ~fields.list.join("").str.strip_chars(blanks).is_in(["", names])
    # Joining is slow, and the first field alone rules out blank lines and headers in nearly every block.
    may_have_blank_or_header_lines = (
        pl.lit(names).str.starts_with(fields.list.first().fill_null("").str.strip_chars(blanks)).any()
    )
    for block in rows:
        kept = block.filter(is_data_row) if block.select(may_have_blank_or_header_lines).item() else block
        yield kept.select(LINE, fields.list.len().alias(FIELD_COUNT), *texts).fill_null("")
