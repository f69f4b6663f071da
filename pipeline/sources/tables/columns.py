"""What a reader asks of a file: its columns, and how their text becomes values."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

# Beside the text of a block's columns: each row's number, and how many fields it has.
LINE, WIDTH = "#line", "#width"


@dataclass
class Notation:
    """How one file writes numbers and dates: as the settings say, or as its own values have shown so far."""

    decimal: str | None = None
    date_format: str | None = None
    # Where these separate the fields, a point may well separate thousands.
    semicolons: bool = False
    # By column: its decimal mark, or its order of day and month.
    shown: dict[str, str] = field(default_factory=dict)


class AmbiguousError(Exception):
    """A value that has two readings. Skipping its line would not mend the others."""

    def __init__(self, text: str, reason: str, remedy: str) -> None:
        self.text, self.reason, self.remedy = text, reason, remedy


# From text to values, with null where the text is not what is expected.
Parser = Callable[[pl.Series, Notation], pl.Series]


@dataclass(frozen=True)
class Column:
    name: str
    # What a header may call it, the publisher's spelling first.
    headers: tuple[str, ...]
    parse: Parser = lambda texts, _: texts
    expected: str = "text"
    may_be_empty: bool = False
    # The file need not have it.
    optional: bool = False
    # It may hold the separator of a file that has no quoting.
    free_text: bool = False
    # Applied to a whole file's values, or to its distinct ones.
    finish: Callable[[pl.Series], pl.Series] = lambda values: values

    def position_in(self, header: Sequence[str]) -> int | None:
        keys = [*map(header_key, header)]
        for wanted in self.headers:
            if wanted in header:
                return header.index(wanted)
            if header_key(wanted) in keys:
                return keys.index(header_key(wanted))
        return None


@dataclass(frozen=True)
class OpenTable:
    """An open file of any format."""

    # "ratings.csv, line" or "ratings.parquet, row".
    place: str
    header: list[str]
    # Given the positions of some named columns: blocks of their trimmed text, with LINE and WIDTH.
    blocks: Callable[[Mapping[str, int]], Iterator[pl.DataFrame]]
    semicolons: bool = False
    # Positions of the columns whose text was made from typed numbers.
    typed: frozenset[int] = frozenset()


def header_key(name: str) -> str:
    """User-ID, user_id and userId are one name."""
    return re.sub(r"[\s_.\-\"']+", "", name).casefold()
