"""Describe the columns that a reader wants from a file, and the open file that supplies them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from pipeline.sources.tables.headers import header_key

# Every block has these two extra columns: each row's line or row number, and its number of fields. The latter is null
# for a line that cannot be decoded.
LINE, FIELD_COUNT = "#line", "#width"


@dataclass
class TextFormat:
    """Holds how one text file writes numbers and dates, from the settings or inferred from the values read so far."""

    decimal: str | None = None
    date_format: str | None = None
    # In a file whose fields are separated by semicolons, a point may well separate thousands.
    semicolons: bool = False
    # The decimal mark, or the order of day and month, that was inferred for each column.
    inferred: dict[str, str] = field(default_factory=dict)


class AmbiguousError(Exception):
    """Signals a value that can be read in two ways. It affects the whole column, so its row cannot just be skipped."""

    def __init__(self, text: str, reason: str, remedy: str) -> None:
        self.text, self.reason, self.remedy = text, reason, remedy


# Turns the cells of a column into values, with null for each cell that is invalid.
Parser = Callable[[pl.Series, TextFormat], pl.Series]
# Given text or typed cells and the Unix seconds that they were parsed to, returns the nanoseconds past each second.
FractionParser = Callable[[pl.Series, pl.Series, TextFormat], pl.Series]


@dataclass(frozen=True)
class Column:
    """Describes how to find one column in a file and how to turn its cells into values.

    Attributes:
        name: The column's name in the result.
        headers: The names that it may have in a file, with the publisher's spelling first.
        parse: Parses text cells.
        expected: What a valid cell is, to complete the message "'abc' is not ...".
        may_be_empty: Whether a missing cell gives null. Otherwise it makes a bad row.
        optional: Whether the file may lack the column.
        may_contain_separator: Whether a cell may contain the separator, in a file that has no quoting.
        finish: Post-processes a whole file's values. It may be given only the distinct ones. In the interactions, it
            is skipped if it leaves the first value alone.
        convert: Parses typed cells, into the same dtype as `parse`. It may be `parse` itself. Columns whose
            values are strings, such as ids, need none: each distinct cell is formatted and given to `parse`.
        fraction: For a column of times, parses what `parse` rounds off. If any of it is not 0, the table gets the
            column NANOSECOND.
    """

    name: str
    headers: tuple[str, ...]
    parse: Parser = lambda texts, _: texts
    expected: str = "text"
    may_be_empty: bool = False
    optional: bool = False
    may_contain_separator: bool = False
    finish: Callable[[pl.Series], pl.Series] | None = None
    convert: Parser | None = None
    fraction: FractionParser | None = None

    def position_in(self, header: Sequence[str]) -> int | None:
        """Return the column's index in `header`, or None if it is absent."""
        for wanted in self.headers:
            if wanted in header:
                return header.index(wanted)
            if header_key(wanted) in (keys := list(map(header_key, header))):
                return keys.index(header_key(wanted))
        return None


@dataclass(frozen=True)
class TableStream:
    """Gives access to an open file of any format.

    Attributes:
        row_prefix: What precedes a row's number in a message: "ratings.csv, line" or "ratings.parquet, row".
        header: The file's column names.
        blocks: Given the header index of each wanted column by name, yields blocks of those columns with LINE and
            FIELD_COUNT. Text cells are trimmed, and a missing one is "". A missing typed cell is null.
        semicolons: Whether semicolons separate the fields.
        dtype: Given a name in the header, returns the dtype that `blocks` gives that column.
    """

    row_prefix: str
    header: list[str]
    blocks: Callable[[Mapping[str, int]], Iterator[pl.DataFrame]]
    semicolons: bool = False
    dtype: Callable[[str], pl.DataType] = lambda name: pl.String()
