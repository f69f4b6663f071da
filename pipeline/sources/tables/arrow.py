"""Read Arrow data in blocks, keeping the types of its numbers, booleans, dates and lists."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import polars as pl
import pyarrow as pa

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, TableStream
from pipeline.sources.tables.values import null_unless


def open_arrow(stream: io.BufferedIOBase, file_name: str) -> TableStream:
    """Open a Feather file, or an Arrow stream such as Hugging Face's datasets are saved in, as a table."""
    content = stream.read()
    with explain_read_errors(file_name, "Arrow"):
        table = (pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream)(content).read_all()
    return open_batches(table.schema, lambda _: table.to_batches(), f"{file_name}, row")


def open_batches(
    schema: pa.Schema, batches_of: Callable[[list[str]], Iterable[pa.RecordBatch]], row_prefix: str
) -> TableStream:
    """Open record batches as a table.

    Args:
        schema: The columns that there are.
        batches_of: Given the names of some columns, returns batches that have at least those.
        row_prefix: What precedes a row's number in a message.
    """

    # A name may be repeated, which is an error only once that column is wanted.
    types = dict(zip(schema.names, schema.types, strict=True))

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        stored_names = {name: schema.names[index] for name, index in positions.items()}
        first_row = 1
        for batch in batches_of(list(dict.fromkeys(stored_names.values()))):
            block = pl.DataFrame(
                _to_series(batch[batch.schema.names.index(stored)]).alias(name) for name, stored in stored_names.items()
            )
            yield block.with_row_index(LINE, first_row).with_columns(pl.lit(len(schema)).alias(FIELD_COUNT))
            first_row += len(batch)

    return TableStream(row_prefix, schema.names, blocks, dtype=lambda name: _to_series(pa.nulls(0, types[name])).dtype)


def _to_series(cells: pa.Array) -> pl.Series:
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    try:
        return normalise_cells(pl.Series(cells))
    except pl.exceptions.PolarsError:
        # polars lacks a few of Arrow's types, such as unions.
        return opaque_cells(cells.is_valid().to_pylist())


def opaque_cells(is_present: Iterable[bool]) -> pl.Series:
    """Return cells of a dtype that `is_readable` refuses, which show only where a value is missing."""
    return pl.Series([b"" if present else None for present in is_present], dtype=pl.Binary)


def is_readable(dtype: pl.DataType) -> bool:
    """Return whether a role or an attribute can be read from such cells, as it cannot from structs or vectors."""
    if isinstance(dtype, pl.List | pl.Array):
        return not (dtype.inner.is_float() or dtype.inner.is_nested() or dtype.inner in (pl.Duration, pl.Binary))
    return not (dtype.is_nested() or dtype in (pl.Duration, pl.Binary))


def normalise_cells(cells: pl.Series) -> pl.Series:
    """Trim text, and make NaN and empty lists null."""
    dtype = cells.dtype
    if dtype.is_float():
        return cells.fill_nan(None)
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime) or not is_readable(dtype):
        return cells
    if dtype.is_nested():
        # A list's members are category names, whatever their type.
        lists = cells.cast(pl.List(pl.String)).list.drop_nulls()
        return null_unless(lists, lists.list.len() > 0)
    return cells.cast(pl.String).str.strip_chars().fill_null("")


@contextmanager
def explain_read_errors(file_name: str, format_name: str = "Parquet") -> Iterator[None]:
    """Turn the errors of reading a Parquet or Arrow file into one that names the file."""
    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise RecmillError(
            f"{file_name} is truncated, damaged or not {format_name} ({str(error).splitlines()[0]}).\n"
            "Write the file again."
        ) from None
