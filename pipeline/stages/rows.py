"""The one order in which interactions are stored."""

import polars as pl

from pipeline.config.schema import ITEM_IDX, ROW_ID, USER_IDX
from pipeline.ordering import in_index_order


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorted by user and item, so that a row's position says nothing of its label or split."""
    return in_index_order(rows.drop(ROW_ID, strict=False), USER_IDX, ITEM_IDX).with_row_index(ROW_ID)
