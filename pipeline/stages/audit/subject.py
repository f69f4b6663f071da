"""The dataset under audit: its files, and what its manifest says or is about to."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    SAMPLED,
    SIDES,
    SPLIT,
    TAG_VECTORS,
    TRAIN,
    USER_IDX,
    VECTOR,
    Table,
)

PAIR = [USER_IDX, ITEM_IDX]
IS_HELD_OUT = pl.col(SPLIT) != TRAIN
_VECTORS_AT_ONCE = 1 << 13


class AuditedDataset:
    def __init__(self, files: Mapping[str, Path], manifest: Mapping[str, Any]) -> None:
        self.files, self.manifest, self.recipe = files, manifest, manifest["recipe"]

    def __contains__(self, table: Table) -> bool:
        return table.file in self.files

    def read(self, table: Table) -> pl.DataFrame:
        """Without its vectors, which can be gigabytes."""
        with pq.ParquetFile(self.files[table.file]) as file:
            return pl.DataFrame(file.read([name for name in file.schema_arrow.names if name != VECTOR]))

    def vector_blocks(self, table: Table) -> Iterator[pl.Series]:
        with pq.ParquetFile(self.files[table.file]) as file:
            for batch in file.iter_batches(_VECTORS_AT_ONCE, columns=[VECTOR]):
                yield pl.Series(batch[VECTOR])

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self.read(INTERACTIONS)

    @cached_property
    def observed(self) -> pl.DataFrame:
        return self.rows.filter(~pl.col(SAMPLED)) if SAMPLED in self.rows.columns else self.rows

    @property
    def encoders(self) -> list[str]:
        return [name for name, table in TAG_VECTORS.items() if table in self]

    @property
    def vector_tables(self) -> list[Table]:
        return [table for name in self.encoders for table in (TAG_VECTORS[name], *(s.vectors(name) for s in SIDES))]

    def with_ids(self, rows: pl.DataFrame) -> pl.DataFrame:
        for side in SIDES:
            if side.idx in rows.columns and side.id not in rows.columns:
                rows = rows.join(self.read(side.table).select(side.idx, side.id), on=side.idx, how="left")
        return rows

    def with_indexes(self, rows: pl.DataFrame) -> pl.DataFrame:
        for side in SIDES:
            rows = rows.join(self.read(side.table).select(side.idx, side.id), on=side.id, how="left")
        return rows
