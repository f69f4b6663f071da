"""Join the values of items' columns into one text for each item."""

from collections.abc import Sequence

import polars as pl

from pipeline.config.schema import ITEM_IDX, TEXT, VALUE


def as_text(cells: pl.Series) -> pl.Series:
    """Format cells of any type, with a whole number written in one way whether it is stored as a float or not."""
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.Float32).cast(pl.String).str.strip_suffix(".0")
    return cells.cast(pl.String)


def tidy(texts: pl.Expr) -> pl.Expr:
    """Give texts one form of their accents and blanks, which differ with the program that saved them."""
    return texts.str.normalize("NFC").str.replace_all(r"\s+", " ").str.strip_chars()


def join_columns(columns: Sequence[pl.DataFrame], n_items: int) -> pl.Series:
    """Return the items' texts, with null for an item that has no value.

    A column's values are joined by commas, the commonest first and otherwise in alphabetical order. Those that differ
    only in case count as one. The columns are joined as sentences.

    Args:
        columns: The item indexes and text values of each column, with any number of rows for an item.
        n_items: The number of items.

    >>> title = pl.DataFrame({"item_idx": [0], "value": ["Up"]})
    >>> tags = pl.DataFrame({"item_idx": [0, 0, 0], "value": ["dogs", "sad", "Sad"]})
    >>> join_columns([title, tags], 2).to_list()
    ['Up. sad, dogs', None]
    """
    value, text = pl.col(VALUE), pl.col(TEXT)
    texts = pl.DataFrame({ITEM_IDX: pl.int_range(n_items, eager=True)}).with_columns(
        pl.lit(None, pl.String).alias(TEXT)
    )
    for column in columns:
        rows = column.select(pl.col(ITEM_IDX).cast(pl.Int64), tidy(value)).filter(value != "")
        counted = rows.group_by(ITEM_IDX, folded=value.str.to_lowercase()).agg(value.max(), count=pl.len())
        ordered = counted.sort("count", "folded", descending=[True, False])
        joined = ordered.group_by(ITEM_IDX).agg(value.str.join(", "))
        separator = pl.when(text.str.contains("[.!?。]$")).then(pl.lit(" ")).otherwise(pl.lit(". "))
        texts = texts.join(joined, on=ITEM_IDX, how="left", maintain_order="left")
        texts = texts.select(ITEM_IDX, pl.coalesce(text + separator + value, text, value).alias(TEXT))
    return texts[TEXT]
