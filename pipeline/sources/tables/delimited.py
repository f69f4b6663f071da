"""Split delimited text into columns.

polars splits plain lines, and the csv module quoted ones. The header and the separator are found by the names of the
columns: the sniffers of csv and DuckDB stumble over a title, and DuckDB's may take a bad row for the header.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from pipeline.errors import RecmillError
from pipeline.sources.catalog import Quoting
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, Column, TableStream
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.text import ENCODING_REMEDY, UNDECODED

# The header must be among this many first lines, since a title or blank lines may precede it.
HEADER_LINES = 20
_COLONS, _BLANKS = "::", " "
SEPARATORS = (",", ";", "\t", "|", _COLONS)

_LETTER = re.compile(r"[^\W\d]")
_LINE = pl.col("text")
_DIALECTS: dict[Quoting, dict[str, Any]] = {
    "double": {},
    "backslash": {"escapechar": "\\"},
    "none": {"quoting": csv.QUOTE_NONE},
}


def header_score(names: Sequence[str], columns: Sequence[Column]) -> tuple[int, int]:
    """Rate a row as a header: by how many of `columns` it names, and then by how many of its cells have letters."""
    keys = set(map(header_key, names))
    # A wide table's first columns are evidence enough.
    named = sum(not keys.isdisjoint(map(header_key, column.headers)) for column in columns[:50])
    return named, sum(map(bool, map(_LETTER.search, names)))


def open_with_header(
    blocks: Iterator[pl.Series], file_name: str, columns: Sequence[Column], quoting: Quoting
) -> TableStream:
    """Open a text table whose header is the first line with the best `header_score` under any separator."""
    top, splits = _split_top(blocks, quoting)

    def best(*separators: str) -> tuple[list[str], int, str]:
        found = ((names, number, each) for each in separators for number, names in enumerate(splits[each], start=1))
        return max(found, key=lambda found: (header_score(found[0], columns), -found[1], len(found[0])))

    header, number, separator = best(*SEPARATORS)
    # Titles and cells have blanks too, so blanks are the last resort.
    if not header_score(header, columns)[0] and (len(header) == 1 or header_score(best(_BLANKS)[0], columns)[0] > 1):
        header, number, separator = best(_BLANKS)
    if UNDECODED in "".join(header):
        raise RecmillError(f"{file_name}, line {number}: the header cannot be decoded.\n{ENCODING_REMEDY}.")
    return _open(itertools.chain([top[number:]], blocks), number + 1, file_name, header, separator, quoting)


def open_with_names(blocks: Iterator[pl.Series], file_name: str, names: Sequence[str], quoting: Quoting) -> TableStream:
    """Open a text table whose header is given as `names`. The separator is the one that gives so many fields."""
    top, splits = _split_top(blocks, quoting)
    widths = {separator: list(map(len, rows)) for separator, rows in splits.items()}
    # If none fits, the error is clearest with the separator that the file does have.
    separator = max(widths, key=lambda separator: (widths[separator].count(len(names)), sum(widths[separator])))
    return _open(itertools.chain([top], blocks), 1, file_name, list(names), separator, quoting)


def open_without_header(
    blocks: Iterator[pl.Series], file_name: str, columns: Sequence[Column], separator: str
) -> TableStream:
    """Open a text table that has neither a header nor quoting. `columns` are all of its columns, in order."""
    fields = None
    if any(column.may_contain_separator for column in columns):
        groups = ("(.*)" if column.may_contain_separator else f"([^{separator[0]}]*)" for column in columns)
        pattern = f"^{re.escape(separator).join(groups)}$"
        matched = pl.concat_list(_LINE.str.extract_groups(pattern).struct.unnest())
        fields = pl.when(_LINE.str.contains(pattern)).then(matched).otherwise(_LINE.str.split(separator))
    return _open(blocks, 1, file_name, [column.headers[0] for column in columns], separator, "none", fields)


def _split_top(blocks: Iterator[pl.Series], quoting: Quoting) -> tuple[pl.Series, dict[str, list[list[str]]]]:
    """Take blocks until they hold HEADER_LINES lines. Return them as one, and those lines split by each separator."""
    top = next(blocks, pl.Series([""]))
    while len(top) < HEADER_LINES and (block := next(blocks, None)) is not None:
        top = pl.concat([top, block])

    def split(line: str, separator: str) -> list[str]:
        names = line.split(separator) if separator == _COLONS else next(_csv_reader([line], separator, quoting), [])
        return [name.strip() for name in names]

    return top, {each: [split(line, each) for line in top[:HEADER_LINES]] for each in (*SEPARATORS, _BLANKS)}


def _csv_reader(lines: Iterable[str], separator: str, quoting: Quoting, strict: bool = False) -> Any:
    if separator == _BLANKS:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, **_DIALECTS[quoting])


def _open(
    blocks: Iterator[pl.Series],
    first_line: int,
    file_name: str,
    header: list[str],
    separator: str,
    quoting: Quoting,
    fields: pl.Expr | None = None,
) -> TableStream:
    """Return the table of these lines. `fields` splits a line without quotes, if the separator alone does not."""
    if fields is None:
        fields = _LINE.str.extract_all(r"[^ \t]+") if separator == _BLANKS else _LINE.str.split(separator)
    # Files with :: are written without quoting, and their titles may begin with a quote.
    quotes = [] if quoting == "none" or separator == _COLONS else ['"', _DIALECTS[quoting].get("escapechar", '"')]

    def read(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        line = first_line
        for lines in blocks:
            if quotes and lines.str.contains_any(quotes).any():
                rows, line = _split_quoted(lines, blocks, line, file_name, separator, quoting)
            else:
                is_decoded = ~_LINE.str.contains(UNDECODED, literal=True)
                rows = lines.to_frame("text").select(fields=pl.when(is_decoded).then(fields)).with_row_index(LINE, line)
                line += len(lines)
            yield _select_columns(rows, header, positions)

    return TableStream(f"{file_name}, line", header, read, semicolons=separator == ";")


def _split_quoted(
    lines: pl.Series, later: Iterator[pl.Series], first_line: int, file_name: str, separator: str, quoting: Quoting
) -> tuple[pl.DataFrame, int]:
    """Split a block, and the `later` ones that a quoted field runs into. Return the rows and the next line's number."""
    line_count = 0

    def source() -> Iterator[str]:
        nonlocal line_count
        for block in itertools.chain([lines], later):
            line_count += len(block)
            yield from (block + "\n").to_list()

    records = _csv_reader(source(), separator, quoting, strict=True)
    numbers, rows = list[int](), []
    while not numbers or records.line_num < line_count:
        numbers.append(first_line + records.line_num)
        try:
            rows.append(None if UNDECODED in "".join(row := next(records)) else row)
        except csv.Error as error:
            raise RecmillError(
                f"{file_name}, line {numbers[-1]}: a quoted field does not end as it should ({error}).\nClose the "
                "quote and write any quote inside the field twice, or --set source.quoting=none or backslash."
            ) from None
    # polars itself builds a column of lists many times more slowly.
    columns = {LINE: pa.array(numbers, pa.uint32()), "fields": pa.array(rows, pa.list_(pa.string()))}
    return pl.DataFrame(pa.table(columns)), first_line + line_count


def _select_columns(rows: pl.DataFrame, header: list[str], positions: Mapping[str, int]) -> pl.DataFrame:
    """Return the wanted fields as trimmed columns, without blank lines and repeated headers."""
    fields = pl.col("fields").list
    # Files that were joined with cat repeat their header, and their BOM.
    blanks, names = " \t\xa0\ufeff", "".join(header)
    # Joining is slow, and the first field alone rules out blank lines and headers in nearly every block.
    if rows.select(pl.lit(names).str.starts_with(fields.first().fill_null("").str.strip_chars(blanks)).any()).item():
        rows = rows.remove(fields.join("").str.strip_chars(blanks).is_in(["", names]))
    cells = {name: fields.get(index, null_on_oob=True) for name, index in positions.items()}
    selected = rows.select(LINE, fields.len().alias(FIELD_COUNT), **cells)
    return selected.with_columns(pl.col(pl.String).str.strip_chars().fill_null(""))
