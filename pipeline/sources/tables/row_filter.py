"""Leave out the rows of a file that fail source.where, before they are validated."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from pipeline.config.recipe import Reading
from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, Column, TableStream, TextFormat
from pipeline.sources.tables.condition_columns import TypedColumns
from pipeline.sources.tables.conditions import Condition

# Rows that the condition leaves out are counted under this reason.
OUTSIDE_WHERE = "outside_where"
_ORIGIN = "source.where"


def source_condition(text: str) -> Condition:
    """Parse source.where."""
    condition = Condition(text, _ORIGIN)
    if condition.reads_clock:
        raise RecmillError(
            "source.where depends on the current time, but a dataset is cached by its files and settings alone.\n"
            "Write the date out, as in --set \"source.where=date >= '2024-03-01'\"."
        )
    return condition


class RowFilter:
    """Applies a condition to one open file, and counts the rows that it leaves out.

    Args:
        file: The file. A column of the condition that it lacks is null in all its rows.
        file_name: Its name, for messages.
        condition: The condition, which uses the file's names for the columns.
        reading: The recipe's settings for numbers, dates and bad rows.

    Attributes:
        dropped: The number of rows that were left out so far, by reason.
    """

    def __init__(self, file: TableStream, file_name: str, condition: Condition, reading: Reading) -> None:
        self._file, self._file_name, self._condition, self._reading = file, file_name, condition, reading
        self._text_format = TextFormat(reading.decimal, reading.date_format, file.semicolons)
        self._positions = {name: Column(name, (name,)).position_in(file.header) for name in condition.names}
        self.dropped = Counter({OUTSIDE_WHERE: 0})

    @property
    def file(self) -> TableStream:
        """Return the file as it would be without the rows that fail the condition."""
        return replace(self._file, blocks=self._blocks)

    def _blocks(self, positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        # A column may be wanted for its role too, so the condition reads its own copy.
        tested = {f"#where {name}": index for name, index in self._positions.items() if index is not None}
        for block in self._file.blocks({**positions, **tested}):
            # The cells of a row with too few or too many fields may be in other columns, so it stays a bad row.
            has_width = block[FIELD_COUNT].eq_missing(len(self._file.header))
            cells = block.filter(has_width).select(
                LINE,
                **{
                    name: pl.lit("") if index is None else pl.col(f"#where {name}")
                    for name, index in self._positions.items()
                },
            )
            yield block.drop(*tested).filter((~has_width).scatter(has_width.arg_true(), self._holds(cells)))

    def _holds(self, cells: pl.DataFrame) -> pl.Series:
        """Flag the rows that meet the condition. An invalid cell makes a bad row only if the answer depends on it."""
        columns = TypedColumns(cells, self._text_format, is_strict=False)
        holds = self._condition.holds(columns, self._file_name)
        is_bad = columns.is_invalid & ~holds
        if is_bad.any():
            is_bad &= ~Condition(f"not ({self._condition.text}\n)", _ORIGIN).holds(columns, self._file_name)
        if is_bad.any():
            if self._reading.bad_rows != "skip":
                # The strict columns raise the error that names the cell.
                row = cells.filter(is_bad).head(1)
                self._condition.holds(TypedColumns(row, self._text_format), f"{self._file.row_prefix} {row[LINE][0]}")
            self.dropped["bad_row"] += int(is_bad.sum())
        self.dropped[OUTSIDE_WHERE] += int((~holds & ~is_bad).sum())
        return holds
