"""A Parquet file as a sheet. Its values become text, so that they meet the same checks as a CSV file's."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import LINE, WIDTH, OpenTable

BLOCK_ROWS = 1 << 19


def parquet_sheet(stream: io.BufferedIOBase, place: str) -> OpenTable:
    with _damage(place):
        file = pq.ParquetFile(stream)
        schema = file.schema_arrow

    def blocks(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        first_row = 1
        with _damage(place):
            for batch in file.iter_batches(BLOCK_ROWS, columns=[schema.names[at] for at in positions.values()]):
                stored = {name: schema.names[at] for name, at in positions.items()}
                texts = pl.DataFrame(
                    [_as_text(pl.Series(name, batch[own]), own, place) for name, own in stored.items()]
                )
                yield texts.with_row_index(LINE, first_row).with_columns(pl.lit(len(schema)).alias(WIDTH))
                first_row += len(batch)

    typed = [at for at, kind in enumerate(schema.types) if pa.types.is_floating(kind) or pa.types.is_decimal(kind)]
    return OpenTable(f"{place}, row", schema.names, blocks, typed=frozenset(typed))


def _as_text(values: pl.Series, stored_name: str, place: str) -> pl.Series:
    kind = values.dtype
    if isinstance(kind, pl.List | pl.Array) and not (kind.inner.is_float() or kind.inner.is_nested()):
        lists = values.cast(pl.List(pl.String)).list.drop_nulls().to_list()
        texts = [json.dumps(members, ensure_ascii=False) if members else "" for members in lists]
        return pl.Series(values.name, texts, pl.String)
    if kind.is_nested() or kind in (pl.Duration, pl.Binary):
        raise RecmillError(
            f"{place}: the column {stored_name!r} is of type {kind}, which cannot be read.\n"
            "Convert it, or name it in columns.ignore."
        )
    if kind.is_float():
        values = values.fill_nan(None)
    return values.cast(pl.String).str.strip_chars().fill_null("")


@contextmanager
def _damage(place: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise RecmillError(
            f"{place} is truncated, damaged or not Parquet ({str(error).splitlines()[0]}).\nWrite it again."
        ) from None
