"""Hold a source's rows in the order of its files: in memory while they are few, and otherwise in chunks on disk."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from pipeline.partitioned import GroupedSums, Loader, Partitioned, Workspace, value_counts


@dataclass(frozen=True)
class Chunk:
    """Refers to rows that were spilled. They may lack some columns of their table."""

    height: int
    load: Loader


@dataclass(frozen=True)
class ChunkedTable:
    """Holds a table's rows, of which all or none are spilled.

    Attributes:
        held: The rows if they are in memory, and otherwise an empty table of their columns.
        chunks: The spilled rows.
        chunk_counts: The `value_counts` of the spilled rows' categorical columns, so that their ids are known without
            reading them again.
    """

    held: pl.DataFrame
    chunks: tuple[Chunk, ...] = ()
    chunk_counts: Mapping[str, pl.DataFrame] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """Return the names of the columns."""
        return self.held.columns

    @property
    def heights(self) -> list[int]:
        """Return the number of rows of each of the `partitions`."""
        return [chunk.height for chunk in self.chunks] or [self.held.height]

    @property
    def height(self) -> int:
        """Return the number of rows."""
        return sum(self.heights)

    def counts(self, name: str) -> pl.DataFrame:
        """Return the `value_counts` of a categorical column that the source has."""
        return self.chunk_counts[name] if self.chunks else value_counts(self.held, name)

    def partitions(self, workspace: Workspace | None = None) -> Partitioned[pl.DataFrame]:
        """Return the rows in order, with one partition for each chunk. A user's rows may be in several."""
        if not self.chunks:
            return Partitioned([self.held], workspace=workspace)
        return Partitioned(self.chunks, partial(_load_with_columns, self.held), workspace)

    def map(self, function: Callable[[pl.DataFrame], pl.DataFrame]) -> "ChunkedTable":
        """Add, drop or change columns. The rows, and the values of the source's categorical columns, must stay."""
        chunks = (replace(chunk, load=partial(_load_and_apply, function, self.held, chunk)) for chunk in self.chunks)
        return replace(self, held=function(self.held), chunks=tuple(chunks))

    def spill(self, workspace: Workspace) -> "ChunkedTable":
        """Return the table with its rows on disk."""
        if self.held.is_empty():
            return self
        names = [name for name, dtype in self.held.schema.items() if dtype == pl.Categorical]
        chunk = Chunk(self.held.height, workspace.spill(self.held))
        return ChunkedTable(self.held.clear(), (chunk,), {name: self.counts(name) for name in names})


def concat_tables(tables: Iterable[ChunkedTable | pl.DataFrame], workspace: Workspace) -> ChunkedTable:
    """Join tables end to end, with nulls for the columns that some lack. Spill the rows if they exceed a partition."""
    held, chunks, counts = [], list[Chunk](), dict[str, GroupedSums]()
    for table in _in_chunks(tables, workspace):
        held.append(table.held)
        chunks += table.chunks
        for name, of_table in table.chunk_counts.items():
            counts.setdefault(name, GroupedSums(name)).add(of_table)
    totals = {name: sums.total() for name, sums in counts.items()}
    return ChunkedTable(pl.concat(held, how="diagonal"), tuple(chunks), totals)


def _in_chunks(tables: Iterable[ChunkedTable | pl.DataFrame], workspace: Workspace) -> Iterator[ChunkedTable]:
    """Yield the rows as one table in memory, or else as spilled tables. Small ones are joined before they spill."""
    size, waiting, has_spilled = workspace.partition_rows, list[pl.DataFrame](), False
    n_waiting = 0
    for each in tables:
        table = each if isinstance(each, ChunkedTable) else ChunkedTable(each)
        waiting.append(table.held)
        n_waiting += table.held.height
        while workspace.scratch and (n_waiting > size or (n_waiting and table.chunks)):
            rows = pl.concat(waiting, how="diagonal")
            yield ChunkedTable(rows.head(size)).spill(workspace)
            waiting, n_waiting, has_spilled = [rows.slice(size)], max(0, n_waiting - size), True
        if table.chunks:
            yield table
            has_spilled = True
    rest = ChunkedTable(pl.concat(waiting or [pl.DataFrame()], how="diagonal"))
    yield rest.spill(workspace) if has_spilled else rest


def _load_with_columns(empty: pl.DataFrame, chunk: Chunk) -> pl.DataFrame:
    return pl.concat([empty, chunk.load()], how="diagonal")


def _load_and_apply(
    function: Callable[[pl.DataFrame], pl.DataFrame], empty: pl.DataFrame, chunk: Chunk
) -> pl.DataFrame:
    return function(_load_with_columns(empty, chunk))
