"""Read a Parquet file in blocks, keeping the types of its numbers, booleans, dates and lists."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, TableStream
from pipeline.sources.tables.values import null_unless

BLOCK_ROWS = 1 << 19


def open_parquet(stream: io.BufferedIOBase, file_name: str) -> TableStream:
    """Open a Parquet stream as a table. `file_name` is used in messages."""
    with explain_read_errors(file_name):
        file = pq.ParquetFile(stream)
        schema = file.schema_arrow

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        stored_names = {name: schema.names[index] for name, index in positions.items()}
        first_row = 1
        with explain_read_errors(file_name):
            for batch in file.iter_batches(BLOCK_ROWS, columns=list(stored_names.values())):
                block = pl.DataFrame(
                    _normalise(pl.Series(name, batch[stored]), stored, file_name)
                    for name, stored in stored_names.items()
                )
                yield block.with_row_index(LINE, first_row).with_columns(pl.lit(len(schema)).alias(FIELD_COUNT))
                first_row += len(batch)

    def dtype(name: str) -> pl.DataType:
        with explain_read_errors(file_name):
            return _normalise(pl.Series(pa.nulls(0, schema.field(name).type)), name, file_name).dtype

    return TableStream(f"{file_name}, row", schema.names, blocks, dtype=dtype)


def _normalise(cells: pl.Series, stored_name: str, file_name: str) -> pl.Series:
    """Trim text, make NaN and empty lists null, and refuse the types that no column can use."""
    dtype = cells.dtype
    if dtype.is_float():
        return cells.fill_nan(None)
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime):
        return cells
    if isinstance(dtype, pl.List | pl.Array) and not (dtype.inner.is_float() or dtype.inner.is_nested()):
        # A list's members are category names, whatever their type.
        lists = cells.cast(pl.List(pl.String)).list.drop_nulls()
        return null_unless(lists, lists.list.len() > 0)
    if dtype.is_nested() or dtype in (pl.Duration, pl.Binary):
        raise RecmillError(
            f"{file_name}: the column {stored_name!r} is of type {dtype}, which cannot be read.\n"
            "Convert it, or name it in columns.ignore."
        )
    return cells.cast(pl.String).str.strip_chars().fill_null("")


@contextmanager
def explain_read_errors(file_name: str) -> Iterator[None]:
    """Turn the errors of reading a Parquet file into one that names the file."""
    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise RecmillError(
            f"{file_name} is truncated, damaged or not Parquet ({str(error).splitlines()[0]}).\nWrite the file again."
        ) from None
