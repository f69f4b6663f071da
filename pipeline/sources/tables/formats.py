"""Open one file of a table with the reader of its format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.config.recipe import Reading
from pipeline.errors import RecmillError
from pipeline.sources.catalog import INTERACTION_ROWS, Layout
from pipeline.sources.tables import delimited, limits
from pipeline.sources.tables.archive import Part, unpacked_name
from pipeline.sources.tables.columns import (
    Column,
    TableStream,
)
from pipeline.sources.tables.json_lists import open_json_lists
from pipeline.sources.tables.parquet import open_parquet
from pipeline.sources.tables.sequences import open_sequences
from pipeline.sources.tables.text import line_blocks, reject_utf8_copy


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
    file_name, name = str(part), unpacked_name(part.member)
    encoding, quoting = reading.encoding or layout.encoding, reading.quoting or layout.quoting
    has_sequences = table == INTERACTION_ROWS and (reading.layout or layout.lines) == "sequences"
    with part.open() as stream:
        if name.endswith((".parquet", ".pq")):
            if has_sequences:
                raise RecmillError(
                    f"{file_name} is Parquet, but sequences are lines of text.\nUse --set source.layout=table."
                )
            yield open_parquet(stream, file_name)
            return
        if name.endswith(".json"):
            yield open_json_lists(stream.read(), file_name)
            return
        if encoding != "utf-8" and not reading.encoding:
            reject_utf8_copy(stream, encoding, file_name)
            stream.seek(0)
        max_length = limits.SEQUENCE_CHARACTERS if has_sequences else limits.LINE_CHARACTERS
        lines = line_blocks(stream, encoding, file_name, max_length)
        if has_sequences:
            yield open_sequences(lines, file_name)
        elif separator:
            yield delimited.open_without_header(lines, file_name, columns, separator)
        elif table == INTERACTION_ROWS and column_names:
            yield delimited.open_with_names(lines, file_name, column_names, quoting)
        else:
            yield delimited.open_with_header(lines, file_name, columns, quoting)
