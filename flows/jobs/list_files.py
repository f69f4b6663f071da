"""Copying the Parquet file of everyone's lists into the format that a file's name asks for."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from flows.report.markup import FORMULA_START
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.atomic import atomic_replace

if TYPE_CHECKING:
    import polars as pl

PARQUET_SUFFIXES = (".parquet", ".pq")
SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
TEXT_SUFFIXES = (*SEPARATORS, ".jsonl", ".ndjson", ".json")
# Whoever names one of these would not be able to open Parquet.
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".gz", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".feather", ".db", ".sqlite")


def check_list_file(out: Path) -> Path:
    """Return the path of a file of lists, and refuse a format that cannot be written."""
    if out.suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise RecmillError(
            f"{out.name}: recmill cannot write {out.suffix} files.\n"
            f"End the name with one of {', '.join((*PARQUET_SUFFIXES, *TEXT_SUFFIXES))}."
        )
    if out.suffix.lower() not in ("", *PARQUET_SUFFIXES, *TEXT_SUFFIXES):
        log.warning("%s gets Parquet, because recmill knows no format called %s.", out.name, out.suffix)
    return out


def copy_lists(lists: Path, out: Path) -> None:
    """Replace `out` in one step, so that a program that is reading it goes on with the old file."""
    suffix = out.suffix.lower()
    with atomic_replace(out) as temporary:
        if suffix not in TEXT_SUFFIXES:
            shutil.copyfile(lists, temporary)
            return
        with temporary.open("w", encoding="utf-8", newline="") as stream:
            if suffix in SEPARATORS:
                _write_delimited(lists, stream, SEPARATORS[suffix])
            elif suffix == ".json":
                _write_json_array(lists, stream)
            else:
                stream.writelines(batch.write_ndjson() for batch in _batches(lists))


def _batches(lists: Path) -> Iterator["pl.DataFrame"]:
    """Yield the rows a part at a time. The first part is empty, so that a file without rows gets its header."""
    import polars as pl
    import pyarrow.parquet as pq

    with pq.ParquetFile(lists) as file:
        yield pl.DataFrame(file.schema_arrow.empty_table())
        yield from (pl.DataFrame(file.read_row_group(group)) for group in range(file.num_row_groups))


def _write_delimited(lists: Path, stream: TextIO, separator: str) -> None:
    import polars as pl

    # A spreadsheet would run such text as a formula. An id such as -1 is harmless, and must still join.
    texts = pl.col(pl.String)
    is_formula = texts.str.contains(f"^{FORMULA_START}") & ~texts.str.contains(r"^[-+]?[0-9.]+$")
    as_text = pl.when(is_formula).then("'" + texts).otherwise(texts).name.keep()
    for number, batch in enumerate(_batches(lists)):
        stream.write(batch.with_columns(as_text).write_csv(separator=separator, include_header=number == 0))


def _write_json_array(lists: Path, stream: TextIO) -> None:
    rows = (line for batch in _batches(lists) for line in batch.write_ndjson().split("\n") if line)
    stream.write("[")
    stream.writelines(f"{',' if number else ''}\n{row}" for number, row in enumerate(rows))
    stream.write("\n]\n")
