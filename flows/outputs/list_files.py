"""Copying the Parquet file of everyone's lists into the format that a file's name asks for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from flows.report.markup import FORMULA_START
from pipeline.config.schema import ITEM_ID, USER_ID
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.atomic import atomic_replace
from pipeline.store.copies import record_copy

if TYPE_CHECKING:
    import polars as pl

PARQUET_SUFFIXES = (".parquet", ".pq")
SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
TEXT_SUFFIXES = (*SEPARATORS, ".jsonl", ".ndjson", ".json")
# Whoever names one of these would not be able to open Parquet.
UNSUPPORTED_SUFFIXES = (".xlsx", ".xls", ".gz", ".zip", ".bz2", ".xz", ".zst", ".arrow", ".feather", ".duckdb")


@dataclass(frozen=True)
class ListFile:
    """A file that gets everyone's lists."""

    path: Path

    def __post_init__(self) -> None:
        name, suffix = self.path.name, self.path.suffix
        if self.path.is_dir():
            raise RecmillError(f"{self.path} is a folder.\nGive the name of a file, such as top.parquet.")
        if suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise RecmillError(
                f"{name}: recmill cannot write {suffix} files.\n"
                f"End the name with one of {', '.join((*PARQUET_SUFFIXES, *TEXT_SUFFIXES))}, or .db for SQLite."
            )
        if suffix.lower() not in ("", *PARQUET_SUFFIXES, *TEXT_SUFFIXES):
            log.warning("%s gets Parquet, because recmill knows no format called %s.", name, suffix)

    @property
    def address(self) -> str:
        """What names this file in any working directory."""
        return str(self.path)

    def write(self, lists: Path, origin: Mapping[str, str]) -> None:
        """Replace the file in one step, so that a program that is reading it goes on with the old one."""
        suffix = self.path.suffix.lower()
        record_copy(lists.parent, "a file of lists", self.path)
        with atomic_replace(self.path) as temporary:
            if suffix not in TEXT_SUFFIXES:
                _write_parquet(lists, temporary, origin)
                return
            batches = read_batches(lists, origin)
            with temporary.open("w", encoding="utf-8", newline="") as stream:
                if suffix in SEPARATORS:
                    _write_delimited(batches, stream, SEPARATORS[suffix])
                elif suffix == ".json":
                    _write_json_array(batches, stream)
                else:
                    stream.writelines(batch.write_ndjson() for batch in batches)


def read_batches(lists: Path, origin: Mapping[str, str]) -> Iterator["pl.DataFrame"]:
    """Yield the rows a part at a time, with `origin` as their last columns. The first part has only the schema."""
    import polars as pl
    import pyarrow.parquet as pq

    constants = [pl.lit(value).alias(name) for name, value in origin.items()]
    with pq.ParquetFile(lists) as file:
        yield pl.DataFrame(file.schema_arrow.empty_table()).with_columns(constants)
        for group in range(file.num_row_groups):
            yield pl.DataFrame(file.read_row_group(group)).with_columns(constants)


def _write_parquet(lists: Path, out: Path, origin: Mapping[str, str]) -> None:
    import pyarrow.parquet as pq

    # The origin is metadata here, because programs written for release 0.1.0 count on exactly its columns.
    with (
        pq.ParquetFile(lists) as file,
        pq.ParquetWriter(out, file.schema_arrow.with_metadata(origin), compression="zstd") as writer,
    ):
        for group in range(file.num_row_groups):
            writer.write_table(file.read_row_group(group))


def _write_delimited(batches: Iterable["pl.DataFrame"], stream: TextIO, separator: str) -> None:
    import polars as pl

    def is_formula(texts: pl.Expr) -> pl.Expr:
        # A spreadsheet would run such text. An id such as -1 is harmless, and must still join.
        return texts.str.contains(f"^{FORMULA_START}") & ~texts.str.contains(r"^[-+]?[0-9.]+$")

    texts = pl.col(pl.String)
    as_text = pl.when(is_formula(texts)).then("'" + texts).otherwise(texts).name.keep()
    n_changed, example = 0, None
    for number, batch in enumerate(batches):
        stream.write(batch.with_columns(as_text).write_csv(separator=separator, include_header=number == 0))
        ids = pl.concat([batch[USER_ID], batch[ITEM_ID]]).to_frame("id").filter(is_formula(pl.col("id")))["id"]
        n_changed, example = n_changed + len(ids), example or ids.first()
    if n_changed:
        log.warning(
            "%s of the ids that were written, such as %r, start with an apostrophe so that no spreadsheet runs them. "
            "For a program that joins on them, write .parquet, .jsonl or a database table.",
            f"{n_changed:,}",
            f"'{example!s}",
        )


def _write_json_array(batches: Iterable["pl.DataFrame"], stream: TextIO) -> None:
    rows = (line for batch in batches for line in batch.write_ndjson().split("\n") if line)
    stream.write("[")
    stream.writelines(f"{',' if number else ''}\n{row}" for number, row in enumerate(rows))
    stream.write("\n]\n")
