"""Read a Parquet file in blocks, and of each block only the columns that are wanted."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.sources.tables.arrow import explain_read_errors, open_batches
from pipeline.sources.tables.columns import TableStream

BLOCK_ROWS = 1 << 19


def open_parquet(stream: io.BufferedIOBase, file_name: str) -> TableStream:
    """Open a Parquet stream as a table. `file_name` is used in messages."""
    with explain_read_errors(file_name):
        file = pq.ParquetFile(stream)
        schema = file.schema_arrow

    def batches_of(names: list[str]) -> Iterator[pa.RecordBatch]:
        with explain_read_errors(file_name):
            yield from file.iter_batches(BLOCK_ROWS, columns=names)

    return open_batches(schema, batches_of, f"{file_name}, row")
