"""Read one part of a table on its own. The result depends on no other part, which is why it can be cached."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.config.schema import TIMESTAMP
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned, Workspace
from pipeline.sources.catalog import INTERACTION_ROWS, Layout
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.arrow import is_readable
from pipeline.sources.tables.chunks import ChunkedTable, concat_tables
from pipeline.sources.tables.columns import Column, TableStream
from pipeline.sources.tables.conditions import Condition
from pipeline.sources.tables.formats import open_part
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.part_cache import Entry, PartCache
from pipeline.sources.tables.partitions import add_constant_columns, not_in_header, partition_dates, partition_values
from pipeline.sources.tables.row_filter import RowFilter, source_condition
from pipeline.sources.tables.validation import ParsedPart, Preprocessor, parse_part

Answer = TypeVar("Answer")
# Parts differ in size, so each worker gets several shares of them, and none waits long for the slowest.
TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class ReadPart:
    """Holds a part's counts, its column names, and its numbers of valid rows and of those dated by its folder."""

    parsed: ParsedPart
    header: list[str]
    height: int = 0
    rows_dated_by_folder: int = 0


@dataclass(frozen=True)
class PartReader:
    """Opens and parses the parts of one table.

    Attributes:
        table: The table's name, such as INTERACTION_ROWS.
        layout: The source's layout.
        reading: The recipe's settings.
        columns: The columns that are wanted. They also help to tell a header from a title line.
        column_names: The columns of interactions that have no header.
        separator: The field separator of a publisher's file without a header, whose columns are `columns`.
        has_several_parts: Whether the table has. One of them may then be empty, even of a header.
        cache: Where the results are kept, if anywhere.
        workspace: Where the rows are spilled if they are many.
    """

    table: str
    layout: Layout
    reading: Reading
    columns: Sequence[Column]
    column_names: Sequence[str] = ()
    separator: str | None = None
    has_several_parts: bool = False
    cache: PartCache | None = None
    workspace: Workspace = field(default_factory=Workspace)

    @cached_property
    def condition(self) -> Condition | None:
        """Return source.where, if it applies to this table."""
        where = self.reading.where
        return source_condition(where) if where and self.table == INTERACTION_ROWS else None

    @contextmanager
    def open(self, part: Part) -> Iterator[TableStream]:
        """Open a part, with the columns that its folders name."""
        with self._open_stored(part) as file:
            yield add_constant_columns(file, partition_values(part.member))

    def inspect(self, part: Part, question: Any, answer: Callable[[TableStream], Answer]) -> Answer:
        """Return what `answer` makes of the open part, from the cache if possible.

        Args:
            part: The part.
            question: JSON values that tell this `answer` from any other.
            answer: Returns JSON values. They must hold no cells, in which `forget` could not find a user.
        """

        def read() -> Entry:
            with self.open(part) as file:
                return ChunkedTable(pl.DataFrame()), answer(file)

        found: Answer = self._cached(part, question, read)[1]
        return found

    def header(self, part: Part) -> list[str]:
        """Return the part's column names."""
        return self.inspect(part, "header", lambda file: file.header)

    def has_rows(self, part: Part) -> bool:
        """Return whether the part has any row, valid or not."""
        return self.inspect(part, "has rows", _has_rows)

    def read_all(
        self, parts: Sequence[Part], preprocess: Preprocessor | None, empty_columns: Sequence[str]
    ) -> tuple[ChunkedTable, list[ReadPart]]:
        """Read and validate parts, and return their rows and what was found in each. A cluster shares them out.

        Those of `empty_columns` that a part lacks count as having only empty cells.
        """
        workers, found = self.workspace.workers, list[ReadPart]()
        n_tasks = min(len(parts), TASKS_PER_WORKER * workers.count if workers.count > 1 else 1)
        shares = [parts[task * len(parts) // n_tasks : (task + 1) * len(parts) // n_tasks] for task in range(n_tasks)]
        read_share = partial(self._read_share, preprocess=preprocess, empty_columns=empty_columns, spills=n_tasks > 1)

        def tables() -> Iterator[ChunkedTable]:
            for rows, of_parts, entries in Partitioned(shares, read_share, self.workspace):
                found.extend(of_parts)
                if self.cache:
                    self.cache.used |= entries
                yield rows

        return concat_tables(tables(), self.workspace), found

    def _read_share(
        self, parts: Sequence[Part], preprocess: Preprocessor | None, empty_columns: Sequence[str], spills: bool
    ) -> tuple[ChunkedTable, list[ReadPart], set[str]]:
        """Do one worker's share of `read_all`, and also return the entries of the cache that it used."""
        found = []

        def tables() -> Iterator[ChunkedTable]:
            for part in parts:
                rows, of_part = self._read(part, preprocess, empty_columns)
                found.append(of_part)
                yield rows

        rows = concat_tables(tables(), self.workspace)
        return rows.spill(self.workspace) if spills else rows, found, set(self.cache.used if self.cache else ())

    def _read(
        self, part: Part, preprocess: Preprocessor | None, empty_columns: Sequence[str]
    ) -> tuple[ChunkedTable, ReadPart]:

        def read() -> Entry:
            with self._open_stored(part) as file:
                rows, result = self._parse(part, file, preprocess, empty_columns)
            parsed = result.parsed
            # The same part may lie elsewhere on another night, so its path is not cached.
            examples = {reason: text.removeprefix(str(part)) for reason, text in parsed.examples.items()}
            return rows, [parsed.rows_in, parsed.dropped, examples, result.header, result.rows_dated_by_folder]

        rows, (rows_in, dropped, examples, header, dated) = self._cached(part, ["rows", empty_columns], read)
        examples = {reason: f"{part}{text}" for reason, text in examples.items()}
        return rows, ReadPart(ParsedPart(rows_in, dropped, examples), header, rows.height, dated)

    def _cached(self, part: Part, request: Any, read: Callable[[], Entry]) -> Entry:
        if not self.cache:
            return read()
        columns = [(column.name, column.headers, column.optional) for column in self.columns]
        return self.cache.get(part, [request, self.table, self.layout, columns, self.separator], read, self.workspace)

    @contextmanager
    def _open_stored(self, part: Part) -> Iterator[TableStream]:
        with ExitStack() as stack:
            try:
                file = stack.enter_context(
                    open_part(
                        part, self.table, self.layout, self.reading, self.columns, self.column_names, self.separator
                    )
                )
            except RecmillError:
                if not (self.has_several_parts and _has_no_bytes(part)):
                    raise
                file = TableStream(str(part), [], lambda _: iter(()))
            yield file

    def _parse(
        self, part: Part, stored: TableStream, preprocess: Preprocessor | None, empty_columns: Sequence[str]
    ) -> tuple[ChunkedTable, ReadPart]:
        folders = partition_values(part.member)
        header = [*stored.header, *not_in_header(folders, stored.header)]
        file = add_constant_columns(stored, folders | not_in_header(dict.fromkeys(empty_columns, ""), header))
        columns, date = self._with_partition_date(part, stored.header)
        try:
            positions = _find_columns(str(part), file.header, columns, self.has_several_parts)
        except RecmillError:
            if not self.has_several_parts or _has_rows(stored):
                raise
            return ChunkedTable(pl.DataFrame()), ReadPart(ParsedPart(0, {}), header)

        _check_types(str(part), file, positions.values())
        if self.condition:
            row_filter = RowFilter(file, str(part), self.condition, self.reading)
            rows, parsed = parse_part(row_filter.file, self.table, positions, self.reading, preprocess, self.workspace)
            rows_in = parsed.rows_in + row_filter.dropped.total()
            row_filter.dropped.update(parsed.dropped)
            parsed = replace(parsed, rows_in=rows_in, dropped=dict(row_filter.dropped))
        else:
            rows, parsed = parse_part(file, self.table, positions, self.reading, preprocess, self.workspace)
        if date is None:
            return rows, ReadPart(parsed, header, rows.height)
        n_undated = sum(_times(chunk).null_count() for chunk in rows.partitions())
        dated = rows.map(lambda chunk: chunk.with_columns(_times(chunk).fill_null(date)))
        return dated, ReadPart(parsed, header, rows.height, n_undated)

    def _with_partition_date(self, part: Part, stored_header: list[str]) -> tuple[list[Column], int | None]:
        """Return the columns to parse, and the time of the rows that have none.

        A folder's date is that time if the column TIMESTAMP has the folder's name among its headers.
        """
        dates = {header_key(name): date for name, date in partition_dates(part.member).items()}
        time = next((column for column in self.columns if column.name == TIMESTAMP), None)
        names = [key for key in map(header_key, time.headers) if key in dates] if time else []
        if not (time and names):
            return list(self.columns), None
        # A file that holds its partition's day, as the 3 of day=3, says no more than its folder.
        own = replace(time, headers=tuple(name for name in time.headers if header_key(name) != "day"))
        if (index := own.position_in(stored_header)) is None:
            return [column for column in self.columns if column is not time], dates[names[0]]
        stored = replace(time, headers=(stored_header[index],))
        return [stored if column is time else column for column in self.columns], dates[names[0]]


def _times(rows: pl.DataFrame) -> pl.Series:
    return rows.get_column(TIMESTAMP, default=pl.Series(TIMESTAMP, dtype=pl.Int64).clear(rows.height))


def _has_no_bytes(part: Part) -> bool:
    with part.open() as stream:
        return not stream.read(1)


def _has_rows(file: TableStream) -> bool:
    return bool(file.header) and any(block.height for block in file.blocks({"first": 0}))


def _check_types(file_name: str, file: TableStream, indexes: Iterable[int]) -> None:
    for name in (file.header[index] for index in indexes):
        if not is_readable(file.dtype(name)):
            raise RecmillError(
                f"{file_name}: the column {name!r} holds nested values, vectors, bytes or durations, which cannot be "
                "read.\nConvert it to text, numbers or a list of names, or name it in columns.ignore."
            )


def _find_columns(
    file_name: str, header: list[str], columns: Sequence[Column], has_several_parts: bool
) -> dict[Column, int]:
    """Return the header index of each column that the file has."""
    positions, counts = {}, Counter(map(header_key, header))
    for column in columns:
        index = column.position_in(header)
        if index is None and not column.optional:
            example = ",".join(other.headers[0] for other in columns if not other.optional)
            remedy = f"Begin it with a line that names its columns, such as {example}."
            if has_several_parts:
                remedy = f"Give every part of the table the columns that are used, {example}, or move this part away."
            raise RecmillError(f"{file_name} has no header with a column {column.headers[0]}.\n{remedy}")
        if index is None:
            continue
        if counts[header_key(header[index])] > 1:
            raise RecmillError(f"{file_name} has more than one column called {header[index]!r}.\nRename or remove one.")
        positions[column] = index
    return positions
