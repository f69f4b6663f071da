"""Open one file of a table with the reader of its format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.config.recipe import Reading
from pipeline.errors import RecmillError
from pipeline.sources.catalog import INTERACTION_ROWS, Layout
from pipeline.sources.tables import delimited, limits, recbole, suffixes
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.arrow import open_arrow
from pipeline.sources.tables.columns import Column, TableStream
from pipeline.sources.tables.json_records import open_json
from pipeline.sources.tables.parquet import open_parquet
from pipeline.sources.tables.sequences import open_sequences
from pipeline.sources.tables.text import line_blocks
from pipeline.sources.tables.workbook import open_sheet

_NOT_LINES = {
    **dict.fromkeys(suffixes.PARQUET, "Parquet"),
    **dict.fromkeys(suffixes.ARROW, "Arrow"),
    **dict.fromkeys(suffixes.JSON, "JSON"),
    **dict.fromkeys(suffixes.WORKBOOK, "a workbook"),
}


@contextmanager
def open_part(
    part: Part,
    table: str,
    layout: Layout,
    reading: Reading,
    columns: Sequence[Column],
    column_names: Sequence[str],
    separator: str | None,
) -> Iterator[TableStream]:
    """Open a file as a table.

    Args:
        part: The file.
        table: The name of the table that it belongs to, such as INTERACTION_ROWS.
        layout: The source's layout, which gives the defaults of `reading`.
        reading: The recipe's settings.
        columns: The columns that are wanted. They help to tell a header from a title line.
        column_names: The columns of interactions that have no header.
        separator: The field separator of a publisher's file without a header, whose columns are `columns`.
    """
    file_name, suffix = str(part), suffixes.suffix_of(part.member)
    encoding, quoting = reading.encoding or layout.encoding, reading.quoting or layout.quoting
    has_sequences = table == INTERACTION_ROWS and (reading.layout or layout.lines) == "sequences"
    names = column_names if table == INTERACTION_ROWS else ()
    if suffix in suffixes.FOREIGN:
        raise suffixes.unknown_format_error(file_name)
    if has_sequences and suffix in _NOT_LINES:
        raise RecmillError(
            f"{file_name} is {_NOT_LINES[suffix]}, but sequences are lines of text.\nUse --set source.layout=table."
        )
    if suffix in suffixes.WORKBOOK:
        yield open_sheet(part, table, columns, names, reading.decimal)
        return
    with part.open() as stream:
        if suffix in suffixes.PARQUET + suffixes.ARROW:
            yield (open_parquet if suffix in suffixes.PARQUET else open_arrow)(stream, file_name)
            return
        if suffix in suffixes.JSON:
            yield open_json(part, stream, skips_bad_rows=reading.bad_rows == "skip")
            return
        max_length = limits.SEQUENCE_CHARACTERS if has_sequences else limits.LINE_CHARACTERS
        lines = line_blocks(stream, encoding, file_name, max_length, keep_undecoded=reading.bad_rows == "skip")
        if has_sequences:
            yield open_sequences(lines, file_name)
        elif separator:
            yield delimited.open_without_header(lines, file_name, columns, separator)
        elif names:
            yield delimited.open_with_names(lines, file_name, names, quoting)
        elif suffix in suffixes.RECBOLE:
            yield recbole.with_types(
                delimited.open_with_header(lines, file_name, recbole.typed(columns), reading.quoting or "none")
            )
        else:
            yield delimited.open_with_header(lines, file_name, columns, quoting)
