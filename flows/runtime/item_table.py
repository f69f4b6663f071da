"""The columns of a loaded model's items, which a request's condition and caps are evaluated on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from pipeline.config.schema import ITEM_ID, TITLE
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.readers.custom.attributes import split_list
from pipeline.sources.readers.custom.columns import format_names
from pipeline.sources.readers.item_columns import ItemColumns
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.condition_columns import TypedColumns
from pipeline.sources.tables.conditions import Condition
from pipeline.sources.tables.headers import header_key
from recmodels.data.dataset_folder import ITEM_COLUMNS, ITEMS
from recmodels.serving.ranking import GroupCaps

# A service's requests repeat a few conditions and caps, so the results of this many are kept.
REMEMBERED = 64
_TABLE = "the table of items"


class ItemTable:
    """Evaluates conditions and caps on a model's items. Threads may share it.

    Args:
        sections: The model's own items and then each batch of added ones, in order. Each section has its items'
            item_id and title, and the tables that describe them. A later table's column replaces an earlier one's.
    """

    def __init__(self, sections: Sequence[tuple[pl.DataFrame, Sequence[ItemColumns]]]) -> None:
        self._separator = sections[0][1][0].columns.list_separator
        # The sections stay apart, since one may have as text what another has as numbers.
        self._sections = [_joined(items, tables) for items, tables in sections]
        self._condition = lru_cache(REMEMBERED)(lambda where: Condition(where, "--where"))
        self._remembered_mask = lru_cache(REMEMBERED)(self._mask)
        self._remembered_caps = lru_cache(REMEMBERED)(self._caps)

    @classmethod
    def of_dataset(cls, dataset: Path, current: Path | None) -> Self:
        """Return the table that a model of a dataset would have, with the columns of any current table."""
        items = pl.read_parquet(dataset / ITEMS, columns=[ITEM_ID, TITLE], glob=False)
        columns = source_columns(dataset, items[ITEM_ID])
        return cls([(items, [columns, columns.read_another(current)] if current else [columns])])

    def matching(self, where: str) -> Tensor:
        """Return an (items,) mask of the items of which a condition is true. The caller must not change it."""
        condition = self._condition(where)
        return self._mask(condition) if condition.reads_clock else self._remembered_mask(condition)

    def caps(self, max_per: Mapping[str, int]) -> GroupCaps:
        """Return the caps that allow a list so many items with each value of each of these columns."""
        return self._remembered_caps(tuple(max_per.items()))

    def _mask(self, condition: Condition) -> Tensor:
        holds = torch.cat([torch.tensor(condition.holds(section, _TABLE).to_numpy()) for section in self._sections])
        if not holds.any():
            log.warning("--where %r is true of no item, so the lists are empty.", condition.text[:100])
        return holds

    def _caps(self, max_per: tuple[tuple[str, int], ...]) -> GroupCaps:
        members, limits = [], []
        for column, limit in max_per:
            values = pl.concat([self._values(section, column) for section in self._sections]).alias("value")
            pairs = values.to_frame().with_row_index("item").explode("value")
            groups = pairs.group_by(pl.col("value").str.strip_chars()).agg(pl.col("item").unique())
            for items in groups.filter(pl.col("value") != "")["item"].to_list():
                members.append(np.array(items))
                limits.append(int(limit))
        return GroupCaps(members, limits)

    def _values(self, section: TypedColumns, column: str) -> pl.Series:
        """Return each item's list of values in a column, whose cells may be lists, or text such as a|b."""
        names = section.table.columns
        if (position := Column(column, (column,)).position_in(names)) is None:
            raise RecmillError(
                f"--max-per names the column {column!r}, which {_TABLE} does not have.\n"
                f"Its columns are {format_names(names)}."
            )
        cells = section.convert(names[position], "text")
        if cells.dtype == pl.String:
            cells = pl.Series([split_list(text or "", self._separator) for text in cells], dtype=pl.List(pl.String))
        return cells.cast(pl.List(pl.String))


def source_columns(folder: Path, ids: pl.Series) -> ItemColumns:
    """Return the items' own columns from a dataset or model folder, or only their ids if it has none."""
    path = folder / ITEM_COLUMNS
    return ItemColumns.read(path) if path.exists() else ItemColumns(ids.alias(ITEM_ID).to_frame())


def _joined(items: pl.DataFrame, tables: Sequence[ItemColumns]) -> TypedColumns:
    """Return the tables' columns in the order of `items`. An item that a table lacks has null in its columns."""
    columns = {header_key(column.name): column for column in items}
    for other in tables:
        rows = pl.DataFrame(items[ITEM_ID]).join(other.table, on=ITEM_ID, how="left", maintain_order="left")
        columns |= {header_key(column.name): column for column in rows}
    text_format = replace(tables[0].text_format, semicolons=any(other.semicolons for other in tables))
    return TypedColumns(pl.DataFrame(list(columns.values())), text_format)
