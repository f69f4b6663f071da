"""Read and write the Parquet tables of a stage."""

from collections.abc import Iterable, Mapping
from itertools import chain

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.schema import COLUMN_TYPES, SPLIT, TEST, TRAIN, VALID, VECTOR_TYPE, Table
from pipeline.store.stage import BuildContext

_ROWS_PER_GROUP = 1 << 20
VECTORS_PER_GROUP = 1 << 11
# As an enum, a split takes one byte in memory instead of sixteen.
SPLITS = pl.Enum(sorted([TRAIN, VALID, TEST]))


def read(context: BuildContext, table: Table, *columns: str) -> pl.DataFrame:
    """Read an input table. If `columns` are given, read only those of them that it has."""
    # The file is opened here because polars would take a "[" or "*" in the data directory's name for a pattern.
    with context.inputs[table.file].open("rb") as stream:
        rows = pl.scan_parquet(stream)
        wanted = [name for name in rows.collect_schema() if name in columns or not columns]
        typed = (pl.col(name).cast(SPLITS) if name == SPLIT else pl.col(name) for name in wanted)
        return rows.select(typed).collect(engine="streaming")


def read_metadata(context: BuildContext, table: Table, key: str) -> str | None:
    """Return one value of an input table's key-value metadata, or None if it has no such key."""
    with context.inputs[table.file].open("rb") as stream:
        value = (pq.read_schema(stream).metadata or {}).get(key.encode())
    return None if value is None else str(value.decode())


def write(context: BuildContext, table: Table, rows: pl.DataFrame, metadata: Mapping[str, str] | None = None) -> None:
    """Write an output table with the schema's columns and types, and record its row count."""
    write_groups(context, table, rows.iter_slices(_ROWS_PER_GROUP) if rows.height else [rows], metadata)


def write_groups(
    context: BuildContext, table: Table, groups: Iterable[pl.DataFrame], metadata: Mapping[str, str] | None = None
) -> None:
    """Write an output table one row group at a time. Equal rows give equal bytes, which later stages' keys rely on."""
    groups = iter(groups)
    first = next(groups)
    columns = [*table.columns, *(name for name in table.optional if name in first.columns)]
    schema = pa.schema([(name, _arrow_type(first[name])) for name in columns], metadata)
    # On numbers, a dictionary costs more time than it saves space.
    text_columns = [name for name in columns if COLUMN_TYPES[name] == "string"]
    path = context.out / table.file
    path.parent.mkdir(parents=True, exist_ok=True)
    context.rows[table.file] = 0
    with pq.ParquetWriter(path, schema, compression="zstd", use_dictionary=text_columns) as writer:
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
