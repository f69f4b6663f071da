"""Read a source's tables part by part, and count the rows that are read and left out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import ITEM_ID, LABEL, SPLIT, TITLE, TRAIN, USER_ID
from pipeline.errors import RecmillError
from pipeline.partitioned import Workspace
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.chunks import ChunkedTable, concat_tables
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.missing import warn_of_markers_among_ids
from pipeline.sources.tables.part_cache import PartCache
from pipeline.sources.tables.part_differences import new_columns, warn_of_differences
from pipeline.sources.tables.part_reader import PartReader, ReadPart
from pipeline.sources.tables.row_filter import OUTSIDE_WHERE
from pipeline.sources.tables.validation import ParsedPart, Preprocessor, empty_table


class TableReader:
    """Reads the tables of one source, and counts the rows that it reads and drops.

    Args:
        files: The files of each table.
        reading: The recipe's settings for layout, encoding, quoting, numbers, dates, bad rows and the rows to keep.
        column_names: The columns of interactions that have no header.
        cache: Keeps what is read from the parts of partitioned interactions.
        workspace: Where the interactions are read and spilled. Without one, they are held in memory like other tables.

    Attributes:
        rows_in: The number of rows in each table's files. Held-out files count as interactions.
        dropped: The number of rows that were left out, by table and reason.
        examples: The place and the fault of the first such row, under the keys of `dropped`.
        new_columns: By table, each column that its first part lacks, and the first part that has it.
        has_sequences: Whether each line of the interactions is a user followed by that user's items.
    """

    def __init__(
        self,
        files: SourceFiles,
        reading: Reading,
        column_names: Sequence[str] = (),
        cache: PartCache | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self.files, self.reading, self._cache = files, reading, cache
        self.workspace = workspace or Workspace()
        self._column_names = column_names or files.layout.column_names
        self.has_sequences = (reading.layout or files.layout.lines) == "sequences"
        self.rows_in: dict[str, int] = {}
        self.dropped: dict[str, int] = {}
        self.examples: dict[str, str] = {}
        self.new_columns: dict[str, dict[str, Part]] = {}

    def part_reader(self, table: str, columns: Sequence[Column], separator: str | None = None) -> PartReader:
        """Return the reader of the table's single parts. `columns` help to tell a header from a title line."""
        parts = self.files.parts[table]
        # One file needs no cache of its own, since the stage is built again only when it changes.
        is_partitioned = table == INTERACTION_ROWS and (len(parts) > 1 or "=" in parts[0].member)
        cache = self._cache if is_partitioned else None
        layout, names = self.files.layout, self._column_names
        workspace = self.workspace if table == INTERACTION_ROWS else Workspace()
        return PartReader(table, layout, self.reading, columns, names, separator, len(parts) > 1, cache, workspace)

    def first_part(self, table: str, columns: Sequence[Column]) -> Part:
        """Return the table's first part that has rows, or its first part if none has."""
        parts = self.files.parts[table]
        if len(parts) == 1:
            return parts[0]
        return next(filter(self.part_reader(table, columns).has_rows, parts), parts[0])

    def header(self, table: str, columns: Sequence[Column]) -> list[str]:
        """Return the column names of the table's first part that has rows."""
        return self.part_reader(table, columns).header(self.first_part(table, columns))

    def later_columns(self, table: str, columns: Sequence[Column]) -> list[str]:
        """Return the names of the columns that the table's parts have, and that `header` lacks."""
        if len(self.files.parts[table]) == 1:
            return []
        reader, first = self.part_reader(table, columns), set(map(header_key, self.header(table, columns)))
        names = (name for part in self.files.parts[table] for name in reader.header(part))
        return list({header_key(name): name for name in names if header_key(name) not in first}.values())

    def sample(self, table: str, columns: Sequence[Column], name: str) -> pl.Series:
        """Return the unparsed cells of the column `name` in the table's first block."""
        with self.part_reader(table, columns).open(self.first_part(table, columns)) as file:
            blocks = file.blocks({"cells": file.header.index(name)})
            return next((block["cells"] for block in blocks), pl.Series([], dtype=pl.String))

    def stored_dtypes(self, table: str, columns: Sequence[Column]) -> dict[str, list[pl.DataType]]:
        """Return, by column name, the dtype of the column's unparsed cells in each part that has the column."""
        dtypes: dict[str, list[pl.DataType]] = {column.name: [] for column in columns}
        for part in self.files.parts[table]:
            with self.part_reader(table, columns).open(part) as file:
                for column in columns:
                    if (index := column.position_in(file.header)) is not None:
                        # A column that is repeated counts as text here, and `read` reports it.
                        is_repeated = file.header.count(file.header[index]) > 1
                        dtypes[column.name].append(pl.String() if is_repeated else file.dtype(file.header[index]))
        return dtypes

    def read(
        self,
        table: str,
        columns: Sequence[Column],
        separator: str | None = None,
        preprocess: Preprocessor | None = None,
    ) -> pl.DataFrame:
        """Read and validate all parts of a table, into memory.

        Args:
            table: The table's name, such as ITEM_ROWS.
            columns: The columns to read.
            separator: The field separator of a file without a header. `columns` must then list all of the file's
                columns, in order.
            preprocess: Corrects each block before it is parsed.

        Returns:
            The valid rows, in file order. A table that the source lacks has no rows. If there is a column NANOSECOND,
            it is null in the blocks that have whole seconds only.
        """
        if table not in self.files.parts:
            return empty_table(columns)
        if table == INTERACTION_ROWS:
            return pl.concat(self.read_interactions(columns, separator).partitions())
        return self._read_files(table, [table], columns, separator, preprocess)[table].held

    def read_interactions(self, columns: Sequence[Column], separator: str | None = None) -> ChunkedTable:
        """Read the interactions as `read` does, but spill them if they are many.

        They are followed by the rows of any held-out files, and then have a column SPLIT. Sequences give only the two
        ids, and a LABEL of 1.
        """
        if self.has_sequences:
            columns = [replace(c, headers=(c.name,)) for c in columns if c.name in (USER_ID, ITEM_ID)]
        held_out = [split for split in HELD_OUT_ROWS if split in self.files.parts]
        found = self._read_files(INTERACTION_ROWS, [INTERACTION_ROWS, *held_out], columns, separator, None)
        rows = found.pop(INTERACTION_ROWS)
        if held_out:
            if SPLIT not in rows.columns:
                rows = rows.map(partial(_with_split, TRAIN))
            others = (found[split].map(partial(_with_split, split)) for split in held_out)
            rows = concat_tables([rows, *others], self.workspace)
        return rows.map(as_positives) if self.has_sequences else rows

    def _read_files(
        self,
        table: str,
        groups: Sequence[str],
        columns: Sequence[Column],
        separator: str | None,
        preprocess: Preprocessor | None,
    ) -> dict[str, ChunkedTable]:
        """Read each of the `groups` of files, which are keys of `SourceFiles.parts` and all have the table's form."""
        self.dropped = {reason: count for reason, count in self.dropped.items() if not reason.startswith(f"{table}_")}
        self.rows_in[table] = self.dropped[f"{table}_bad_row"] = 0
        reader = self.part_reader(table, columns, separator)
        may_be_absent = self._may_be_absent(table, columns)
        found, parts = {}, dict[Part, ReadPart]()
        for group in groups:
            found[group], read = reader.read_all(self.files.parts[group], preprocess, may_be_absent)
            parts.update(zip(self.files.parts[group], read, strict=True))
        if reader.condition:
            names = {name: None for read in parts.values() for name in read.header}
            reader.condition.columns_in(list(names), self.files.describe(table))
        for group in groups:
            read = [parts[part] for part in self.files.parts[group]]
            for each in read:
                self._count(table, each.parsed)
            if not found[group].height and table in {INTERACTION_ROWS, *self.files.layout.required} - {TAG_ROWS}:
                raise self._no_rows_error(table, group, read)
            if table == INTERACTION_ROWS:
                warn_of_markers_among_ids(found[group], self.files.describe(group), self.reading.missing)
        warn_of_differences(reader, parts)
        self.new_columns[table] = new_columns(parts)
        return found

    def _may_be_absent(self, table: str, columns: Sequence[Column]) -> list[str]:
        """Return the columns that count as empty in a part that lacks them. They only describe a user or an item."""
        if len(self.files.parts[table]) == 1:
            return []
        if table not in (USER_ROWS, ITEM_ROWS):
            return [column.headers[0] for column in columns if column.name == TITLE]
        names = [*self.header(table, columns), *self.later_columns(table, columns)]
        return [names[index] for column in columns[1:] if (index := column.position_in(names)) is not None]

    def _no_rows_error(self, table: str, group: str, parts: Sequence[ReadPart]) -> RecmillError:
        if left_out := sum(part.parsed.dropped.get(OUTSIDE_WHERE, 0) for part in parts):
            return RecmillError(
                f"source.where leaves out {left_out:,} rows of {self.files.describe(group)}, and no row is left.\n"
                "Relax the condition. Text is compared exactly, with its letter case."
            )
        has_lines = self.has_sequences and table == INTERACTION_ROWS
        remedy = ", and that its lines are a user and items with blanks between them" if has_lines else ""
        return RecmillError(
            f"{self.files.describe(group)} holds no rows that can be read.\nCheck that the file is complete{remedy}."
        )

    def read_unique_by_id(
        self,
        table: str,
        columns: Sequence[Column],
        separator: str | None = None,
        preprocess: Preprocessor | None = None,
    ) -> pl.DataFrame:
        """Read a table as `read` does, and keep only the last row of each id. The id is the first of `columns`."""
        rows = self.read(table, columns, separator, preprocess)
        kept = rows.unique(columns[0].name, keep="last", maintain_order=True)
        self.dropped[f"{table}_repeated_id"] = rows.height - kept.height
        return kept

    def _count(self, table: str, parsed: ParsedPart) -> None:
        self.rows_in[table] += parsed.rows_in
        for reason, count in parsed.dropped.items():
            self.dropped[f"{table}_{reason}"] = self.dropped.get(f"{table}_{reason}", 0) + count
        for reason, example in parsed.examples.items():
            self.examples.setdefault(f"{table}_{reason}", example)


def as_positives(rows: pl.DataFrame) -> pl.DataFrame:
    """Give every row the LABEL 1."""
    return rows.with_columns(pl.lit(1, pl.Int8).alias(LABEL))


def _with_split(split: str, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.lit(split, pl.Categorical).alias(SPLIT))
