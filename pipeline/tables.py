"""Reading and writing a stage's tables."""

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.schema import COLUMN_TYPES, VECTOR_TYPE, Table
from pipeline.store.stage import Job

_ROWS_PER_GROUP = 1 << 20
_VECTORS_PER_GROUP = 1 << 13


def read(job: Job, table: Table) -> pl.DataFrame:
    # Opened here because polars would take a "[" or "*" in the data directory's name for a pattern.
    with job.inputs[table.file].open("rb") as stream:
        return pl.read_parquet(stream)


def write(job: Job, table: Table, rows: pl.DataFrame) -> None:
    """Write so that equal rows give equal bytes: later keys are hashes of this file."""
    columns = [*table.columns, *(name for name in table.optional if name in rows.columns)]
    schema = pa.schema([(name, _arrow_type(rows[name])) for name in columns])
    has_vectors = any(COLUMN_TYPES[name] == VECTOR_TYPE for name in columns)
    group_size = _VECTORS_PER_GROUP if has_vectors else _ROWS_PER_GROUP
    path = job.out / table.file
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=not has_vectors) as writer:
        for group in rows.select(columns).iter_slices(group_size):
            # Page boundaries follow chunk boundaries, which vary with the thread count.
            writer.write_table(group.rechunk().to_arrow().cast(schema))
    job.rows[table.file] = rows.height


def in_id_order(rows: pl.DataFrame, *id_columns: str) -> pl.DataFrame:
    """Sort by text ids, shorter ones first, which puts numbers in their natural order."""
    keys = [key for name in id_columns for key in (pl.col(name).str.len_bytes(), pl.col(name))]
    return rows.sort(keys, maintain_order=True)


def ends_run(*columns: str) -> pl.Expr:
    """True for the last of each run of rows that agree in `columns`."""
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in columns)


def _arrow_type(column: pl.Series) -> pa.DataType:
    alias = COLUMN_TYPES[column.name]
    if alias == VECTOR_TYPE:
        assert isinstance(column.dtype, pl.Array)
        return pa.list_(pa.float32(), column.dtype.size)
    return pa.type_for_alias(alias)
