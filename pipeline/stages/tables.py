"""Reading and writing a stage's tables."""

from collections.abc import Iterable
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.schema import COLUMN_TYPES, SPLIT, TEST, TRAIN, VALID, VECTOR_TYPE, Table
from pipeline.store.stage import BuildContext

_ROWS_PER_GROUP = 1 << 20
VECTORS_PER_GROUP = 1 << 11
# In memory a split takes one byte this way, and sixteen as text.
SPLITS = pl.Enum(sorted([TRAIN, VALID, TEST]))


def read(context: BuildContext, table: Table, *columns: str) -> pl.DataFrame:
    """All its columns, or those of the given ones that it has."""
    # Opened here because polars would take a "[" or "*" in the data directory's name for a pattern.
    with context.inputs[table.file].open("rb") as stream:
        rows = pl.scan_parquet(stream)
        wanted = [name for name in rows.collect_schema() if name in columns or not columns]
        coded = (pl.col(name).cast(SPLITS) if name == SPLIT else pl.col(name) for name in wanted)
        return rows.select(coded).collect(engine="streaming")


def write(context: BuildContext, table: Table, rows: pl.DataFrame) -> None:
    write_groups(context, table, rows.iter_slices(_ROWS_PER_GROUP) if rows.height else [rows])


def write_groups(context: BuildContext, table: Table, groups: Iterable[pl.DataFrame]) -> None:
    """One row group after another, so that equal rows give equal bytes: later keys are hashes of this file."""
    groups = iter(groups)
    first = next(groups)
    columns = [*table.columns, *(name for name in table.optional if name in first.columns)]
    schema = pa.schema([(name, _arrow_type(first[name])) for name in columns])
    # On numbers, a dictionary costs more time than it saves space.
    texts = [name for name in columns if COLUMN_TYPES[name] == "string"]
    path = context.out / table.file
    path.parent.mkdir(parents=True, exist_ok=True)
    context.rows[table.file] = 0
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=texts) as writer:
        for group in chain([first], groups):
            # Page boundaries follow chunk boundaries, which vary with the thread count.
            writer.write_table(group.select(columns).rechunk().to_arrow().cast(schema))
            context.rows[table.file] += group.height


def _arrow_type(column: pl.Series) -> pa.DataType:
    alias = COLUMN_TYPES[column.name]
    if alias == VECTOR_TYPE:
        assert isinstance(column.dtype, pl.Array)
        return pa.list_(pa.float32(), column.dtype.size)
    return pa.type_for_alias(alias)
