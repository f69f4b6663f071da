"""Write an Arrow table as Parquet, so that the same rows give the same bytes however they lay in memory."""

import io
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.errors import RecmillError
from pipeline.progress import log

ROW_GROUP_ROWS = 1 << 19


def write_parquet(table: pa.Table, path: Path, name: str) -> None:
    """Write a table. A column that Parquet cannot hold is left out, with a warning that calls the table `name`."""
    fields, columns = [], []
    for field, column in zip(table.schema, table.columns, strict=True):
        if isinstance(field.type, pa.UuidType):
            column = pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in column.cast(pa.binary(16)).to_pylist()])
        _check_text(column, field.name, name)
        plain = pa.field(field.name, _plain_type(column.type))
        try:
            pq.write_table(pa.table([column[:1].cast(plain.type)], schema=pa.schema([plain])), io.BytesIO())
        except pa.ArrowException:
            warn_of_unreadable_column(name, field.name, str(field.type))
        else:
            fields.append(plain)
            columns.append(column)
    schema = pa.schema(fields)
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, table.num_rows if columns else 0, ROW_GROUP_ROWS):
            cells = [column.slice(start, ROW_GROUP_ROWS) for column in columns]
            writer.write_table(pa.table([*map(_plain_cells, cells, schema.types)], schema=schema).combine_chunks())


def warn_of_unreadable_column(table: str, column: str, kind: str) -> None:
    """Say that a column is left out, because its values are of this kind."""
    log.warning("The column %r of %s is left out, because values of the type %s cannot be read.", column, table, kind)


def _check_text(cells: pa.ChunkedArray, column: str, table: str) -> None:
    # SQLite stores any bytes as text, and Arrow's readers trust that text is UTF-8.
    try:
        cells.validate(full=pa.types.is_string(cells.type))
    except pa.ArrowInvalid:
        raise RecmillError(
            f"The column {column!r} of {table} holds text that is not UTF-8.\nCorrect it, or leave the column out."
        ) from None


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Return one type for all the ways in which the libraries store the same values."""
    types = pa.types
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type)
    if types.is_null(kind) or types.is_string(kind) or types.is_string_view(kind):
        return pa.large_string()
    if types.is_binary(kind) or types.is_binary_view(kind):
        return pa.large_binary()
    if types.is_list(kind) or types.is_large_list(kind):
        return pa.large_list(_plain_type(kind.value_type))
    if types.is_float16(kind):
        return pa.float32()
    # The instants stay the same, and polars knows fewer zones than Arrow does.
    return pa.timestamp(kind.unit, "UTC") if types.is_timestamp(kind) and kind.tz else kind


def _plain_cells(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    cells = cells.cast(kind)
    return pc.if_else(pc.is_nan(cells), None, cells) if pa.types.is_floating(kind) else cells
