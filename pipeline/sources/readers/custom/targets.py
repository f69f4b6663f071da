"""Find the columns of the interactions that have no role, but could hold ratings, labels or quantities."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from pipeline.sources.catalog import INTERACTION_ROWS
from pipeline.sources.tables import values
from pipeline.sources.tables.columns import Column, TableStream, TextFormat
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.table_reader import TableReader

# A wide table is looked at in slices of so many columns and rows, which bounds the memory.
_COLUMNS_AT_ONCE, _SAMPLE_ROWS = 250, 10_000


def possible_targets(reader: TableReader, known: Sequence[Column], names: Sequence[str]) -> list[str]:
    """Return those of `names` that are no ids, and whose first cells are mostly numbers or labels."""
    parts, first = reader.part_reader(INTERACTION_ROWS, known), reader.first_part(INTERACTION_ROWS, known)
    names = [name for name in names if not header_key(name).endswith("id")]
    found = []
    for start in range(0, len(names), _COLUMNS_AT_ONCE):
        some = names[start : start + _COLUMNS_AT_ONCE]
        found += parts.inspect(first, ["possible targets", some], partial(_possible_targets, some))
    return found


def _possible_targets(names: Sequence[str], file: TableStream) -> list[str]:
    aliases = {f"column {name}": name for name in names}
    block = next(file.blocks({alias: file.header.index(name) for alias, name in aliases.items()}), None)
    if block is None:
        return []
    typed = [cells for cells in map(block.get_column, aliases) if cells.dtype.is_numeric() or cells.dtype == pl.Boolean]
    found = {cells.name for cells in typed if cells.count()}
    if texts := [cells for cells in map(block.get_column, aliases) if cells.dtype == pl.String]:
        stacked = pl.DataFrame(texts).gather_every(block.height // _SAMPLE_ROWS + 1).unpivot()
        stacked = stacked.filter(~values.is_missing(stacked["value"]))
        point, comma = values.parse_with_each_mark(stacked["value"]).values()
        is_target = (
            point.is_not_null() | comma.is_not_null() | values.label(stacked["value"], TextFormat()).is_not_null()
        )
        shares = stacked.with_columns(value=is_target).group_by("variable").mean()
        found.update(shares.filter(pl.col("value") > 0.5)["variable"])
    return [name for alias, name in aliases.items() if alias in found]
