"""Stream IMDb's TSV files. The largest has 100 million rows, of which a dataset needs only a few."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from pipeline.errors import RecmillError


def read_table(
    path: Path, columns: Sequence[str], select: Callable[[pl.LazyFrame], pl.LazyFrame], scratch: Path
) -> pl.DataFrame:
    """Return what `select` keeps of the `columns`, as strings. `scratch` is a folder for a temporary file."""
    try:
        # The files have no quoting: a title may open a quote that it never closes.
        rows = pl.scan_csv(path, separator="\t", quote_char=None, null_values="\\N", infer_schema=False, glob=False)
        if missing := [name for name in columns if name not in rows.collect_schema()]:
            raise RecmillError(
                f"{path} has no column {missing[0]}.\nUse IMDb's file as published: tab-separated, with its header."
            )
        # The result goes through a file, because collect() takes four times the memory on the full files.
        with tempfile.TemporaryFile(dir=scratch) as selection:
            select(rows.select(columns)).sink_parquet(selection)
            selection.seek(0)
            return pl.read_parquet(selection)
    except (pl.exceptions.PolarsError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise RecmillError(
            f"{path} is truncated or is not one of IMDb's UTF-8 TSV files ({str(error).splitlines()[0]}).\n"
            "Delete it and download it again."
        ) from None
