"""The one order in which interactions are stored."""

import polars as pl

from pipeline.schema import ITEM_IDX, ROW_ID, USER_IDX


def numbered(rows: pl.DataFrame) -> pl.DataFrame:
    """Sorted by user and item, so that a row's position says nothing of its label or split."""
    return rows.drop(ROW_ID, strict=False).sort(USER_IDX, ITEM_IDX, maintain_order=True).with_row_index(ROW_ID)
