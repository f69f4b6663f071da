"""Leave out the rows of a file that fail source.where, before they are validated."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import polars as pl

from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import FIELD_COUNT, Column, TableStream, TextFormat
from pipeline.sources.tables.condition_columns import TypedColumns
from pipeline.sources.tables.conditions import Condition

# Rows that the condition leaves out are counted under this reason.
OUTSIDE_WHERE = "outside_where"


def source_condition(text: str) -> Condition:
    """Parse source.where."""
    condition = Condition(text, "source.where")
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
        text_format: How the file writes numbers and dates.
    """

    def __init__(self, file: TableStream, file_name: str, condition: Condition, text_format: TextFormat) -> None:
        self._file, self._file_name, self._condition, self._text_format = file, file_name, condition, text_format
        self._positions = {name: Column(name, (name,)).position_in(file.header) for name in condition.names}
        self.left_out = 0

    @property
    def file(self) -> TableStream:
        """Return the file as it would be without the rows that fail the condition."""
        return replace(self._file, blocks=self._blocks)

    def _blocks(self, positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        # A column may be wanted for its role too, so the condition reads its own copy.
        tested = {f"#where {name}": index for name, index in self._positions.items() if index is not None}
        for block in self._file.blocks({**positions, **tested}):
            # The cells of a row with too few or too many fields may be in other columns, so it stays a bad row.
            has_width = block[FIELD_COUNT] == len(self._file.header)
            cells = block.filter(has_width).select(FIELD_COUNT, *tested)
            cells = cells.with_columns(
                (pl.lit("") if index is None else pl.col(f"#where {name}")).alias(name)
                for name, index in self._positions.items()
            )
            holds = self._condition.holds(TypedColumns(cells, self._text_format), self._file_name)
            kept = block.drop(*tested).filter((~has_width).scatter(has_width.arg_true(), holds))
            self.left_out += block.height - kept.height
            yield kept
