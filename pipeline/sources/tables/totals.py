"""Recognise the rows of totals that a spreadsheet has below or among its data."""

from collections.abc import Sequence

import polars as pl

from pipeline.config.schema import ITEM_ID, USER_ID

_LABEL = (
    r"(?i)^(?:(?:grand |sub-? ?)?totals?|sum|average|mean|count"
    r"|summe|gesamt(?:summe|ergebnis)?|ergebnis|total g[eé]n[eé]ral|totale|totaal|合计|合計) ?:?$"
)
# A large sum may be written as 1.7E+12, and the sum of an error such as #N/A is that error.
_NUMBER = r"^(?:#.*|[^\p{L}]*(?:[eE][-+]?[0-9]+)?)$"


def is_totals_row(block: pl.DataFrame, names: Sequence[str], is_last_block: bool) -> pl.Series:
    """Flag the rows of totals.

    Such a row begins with a label such as "Total", has no other text, and lacks an id or has the label in its place.
    A user or an item may have that name too. So a row that has all its ids must also be the only one with that label,
    and have an empty cell or stand at the end of the file.

    Args:
        block: The unparsed cells.
        names: The block's columns that come from the file, in the file's order.
        is_last_block: Whether the file ends with this block.
    """
    ids = [name for name in (USER_ID, ITEM_ID) if name in names]
    texts = [name for name in names if block[name].dtype == pl.String]
    # The first column of text alone clears nearly every block.
    if not (ids and texts and block[texts[0]].str.contains(f"^$|{_LABEL}").any()):
        return pl.zeros(block.height, pl.Boolean, eager=True)
    cells = {name: pl.col(name).cast(pl.String).replace("", None) for name in names if block[name].dtype != pl.List}
    label = pl.coalesce(cells.values())
    has_no_words = pl.all_horizontal(cells[name].str.contains(f"{_NUMBER}|{_LABEL}").fill_null(True) for name in texts)
    lacks_id = pl.any_horizontal(cells[name].is_null() for name in ids)
    is_id = pl.any_horizontal(cells[name] == label for name in ids)
    is_summary = (label.str.contains(_LABEL) & has_no_words & (lacks_id | is_id)).fill_null(False)
    has_empty_cell = pl.any_horizontal(cell.is_null() for cell in cells.values())
    is_at_end = is_summary.cum_min(reverse=True) & is_last_block
    return block.select(is_summary & (lacks_id | (label.is_unique() & (has_empty_cell | is_at_end)))).to_series()
