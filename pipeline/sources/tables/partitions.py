"""Give a part of a table the columns that its folders name, as in date=2024-03-01/."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import unquote

import polars as pl

from pipeline.sources.tables.columns import (
    FIELD_COUNT,
    TableStream,
)


def add_partition_columns(file: TableStream, member: str) -> TableStream:
    """Add a constant column for each folder such as split=train/, which Spark and pyarrow leave out of the files."""
    partitions = {}
    for folder in PurePosixPath(member).parent.parts:
        name, equals, value = unquote(folder).partition("=")
        if equals and name not in file.header:
            partitions[name] = value.removeprefix("__HIVE_DEFAULT_PARTITION__")
    if not partitions:
        return file
    header, stored_width = [*file.header, *partitions], len(file.header)

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        stored = {name: index for name, index in positions.items() if index < stored_width}
        constants = {name: pl.lit(partitions[header[positions[name]]]) for name in positions if name not in stored}
        for block in file.blocks(stored):
            yield block.with_columns(pl.col(FIELD_COUNT) + len(partitions), **constants)

    def dtype(name: str) -> pl.DataType:
        return pl.String() if name in partitions else file.dtype(name)

    return replace(file, header=header, blocks=blocks, dtype=dtype)
