"""Accepting a table of new items as a file, or as an object in memory."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from pipeline.errors import RecmillError


@contextmanager
def as_file(table: Any) -> Iterator[Path]:
    """Yield the path of a table. One in memory is written to Parquet, so that it is read exactly as a file is."""
    if isinstance(table, str | os.PathLike):
        yield Path(table).expanduser().absolute()
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "items.parquet"
        try:
            _to_polars(table).write_parquet(path)
        except (TypeError, ValueError, pa.ArrowException, pl.exceptions.PolarsError) as error:
            raise RecmillError(
                f"The new items are not a table ({str(error).splitlines()[0]}).\n"
                "Give a file's path, a polars, pandas or Arrow table, or a list of dicts."
            ) from None
        try:
            yield path
        except RecmillError as error:
            raise RecmillError(str(error).replace(str(path), "the table")) from None


def _to_polars(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    if not isinstance(table, Sequence):
        return pl.DataFrame(pa.table(table))
    if not all(isinstance(row, Mapping) for row in table):
        raise TypeError("a row is not a dict")
    # polars would keep a numpy array or a tensor in a cell as an opaque object.
    rows = [{name: cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in row.items()} for row in table]
    return pl.DataFrame(rows or {"item_id": pl.Series([], dtype=pl.String)}, infer_schema_length=None, strict=False)
