"""Read and write the Parquet tables of a stage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.schema import (
    COLUMN_TYPES,
    OBSERVED,
    RAW_INTERACTIONS,
    ROW_ID,
    SPLIT,
    TEST,
    TRAIN,
    VALID,
    VECTOR_TYPE,
    Table,
)
from pipeline.partitioned import Partitioned, Workspace
from pipeline.stages.parquet_partitions import read_partitions
from pipeline.store.stage import BuildContext

# A partition is read as whole row groups, so they are much smaller than it.
_ROWS_PER_GROUP = 1 << 18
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


def partitions(context: BuildContext, table: Table, *columns: str, growth: float = 1) -> Partitioned[pl.DataFrame]:
    """Read an input table that is in the order of its users as `read` does, but as partitions.

    A stage that makes `growth` rows of each gets partitions that are so many times smaller.
    """
    workspace = Workspace.of(context)
    if growth > 1:
        workspace = replace(workspace, partition_rows=max(1, int(workspace.partition_rows / growth)))
    return read_partitions(context.inputs[table.file], workspace, columns, types={SPLIT: SPLITS})


def read_metadata(context: BuildContext, table: Table, key: str) -> str | None:
    """Return one value of an input table's key-value metadata, or None if it has no such key."""
    with context.inputs[table.file].open("rb") as stream:
        value = (pq.read_schema(stream).metadata or {}).get(key.encode())
    return None if value is None else str(value.decode())


def write(context: BuildContext, table: Table, rows: pl.DataFrame, metadata: Mapping[str, str] | None = None) -> None:
    """Write an output table with the schema's columns and types, and record its row count."""
    with writing(context, table, metadata) as append:
        append(rows)


def write_partitions(
    context: BuildContext, table: Table, partitions: Iterable[pl.DataFrame], metadata: Mapping[str, str] | None = None
) -> None:
    """Write one table of all the partitions, as `write` does. A table with a ROW_ID gets its rows numbered."""
    count = 0
    with writing(context, table, metadata) as append:
        for rows in partitions:
            row_ids = pl.int_range(count, count + rows.height).alias(ROW_ID)
            append(rows.with_columns(row_ids) if ROW_ID in table.columns else rows)
            count += rows.height


@contextmanager
def writing(
    context: BuildContext, table: Table, metadata: Mapping[str, str] | None = None
) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that appends rows to an output table. The bytes do not depend on how the rows are divided."""
    waiting: list[pl.DataFrame] = []
    with _writing_groups(context, table, metadata) as write_group:

        def append(rows: pl.DataFrame) -> None:
            rows = pl.concat([*waiting, rows])
            while rows.height > _ROWS_PER_GROUP:
                write_group(rows.head(_ROWS_PER_GROUP))
                rows = rows.slice(_ROWS_PER_GROUP)
            waiting[:] = [rows]

        yield append
        write_group(waiting[0])


def write_groups(
    context: BuildContext, table: Table, groups: Iterable[pl.DataFrame], metadata: Mapping[str, str] | None = None
) -> None:
    """Write an output table with these row groups."""
    with _writing_groups(context, table, metadata) as write_group:
        for group in groups:
            write_group(group)


@contextmanager
def _writing_groups(
    context: BuildContext, table: Table, metadata: Mapping[str, str] | None
) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Yield a function that writes a row group. Equal rows give equal bytes, which later stages' keys rely on."""
    path = context.out / table.file
    path.parent.mkdir(parents=True, exist_ok=True)
    context.rows[table.file] = 0
    writer = None
    with ExitStack() as stack:

        def write_group(group: pl.DataFrame) -> None:
            nonlocal writer
            columns = [*table.columns, *(name for name in table.optional if name in group.columns)]
            if writer is None:
                schema = pa.schema([(name, _arrow_type(group[name])) for name in columns], metadata)
                # On numbers, a dictionary costs more time than it saves space.
                texts = [name for name in columns if COLUMN_TYPES[name] == "string"]
                writer = pq.ParquetWriter(
                    path, schema, compression="zstd", use_dictionary=texts, column_encoding=_encodings(table, schema)
                )
                stack.enter_context(writer)
            # Page boundaries follow chunk boundaries, which vary with the thread count.
            writer.write_table(group.select(columns).rechunk().to_arrow().cast(writer.schema))
            context.rows[table.file] += group.height

        yield write_group


def _encodings(table: Table, schema: pa.Schema) -> dict[str, str] | None:
    """Store integers as differences, which is quicker both ways, unless other programs may have to read the table."""
    if table not in (RAW_INTERACTIONS, OBSERVED):
        return None
    return {column.name: "DELTA_BINARY_PACKED" for column in schema if pa.types.is_integer(column.type)}


def _arrow_type(column: pl.Series) -> pa.DataType:
    alias = COLUMN_TYPES[column.name]
    if alias == VECTOR_TYPE:
        assert isinstance(column.dtype, pl.Array)
        return pa.list_(pa.float32(), column.dtype.size)
    return pa.type_for_alias(alias)
