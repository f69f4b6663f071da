"""Recognise the shapes of a table of users or items that one row and one value for each id would misread."""

import shlex
from collections.abc import Sequence

import polars as pl

from pipeline.progress import log
from pipeline.sources.readers.custom.columns import format_names
from pipeline.sources.tables.headers import header_key

JOINING_MARKS = ",;/"
# If fewer of the ids have rows that differ, those are corrections.
_MIN_SHARE_WITH_SEVERAL = 0.2
# Numbers, prices, dates and flags change from one version of a row to the next, and are not several values at once.
_STATE = r"(?i)^(?:[-+$€£¥]?[0-9][0-9.,:/ TZ+-]*|true|false|yes|no|)$"
# Fewer rows than this may all differ by chance.
_MIN_ROWS = 5
_MIN_DISTINCT_SHARE = 0.95


def long_form_columns(
    ids: pl.Series, cells: dict[str, pl.Series], categories: Sequence[str], n_parts: int, file_name: str
) -> list[str]:
    """Return the columns that give an id several values on several rows, as with a row for each item and genre.

    Args:
        ids: Each row's id.
        cells: The text of the other columns, by name.
        categories: The names of those that may become lists.
        n_parts: The number of the table's files. Each may be a new version of the whole table.
        file_name: The table, for messages.
    """
    n_ids = ids.n_unique()
    counts = {
        name: pl.DataFrame({"id": ids, "cell": texts}).filter(texts != "").unique() for name, texts in cells.items()
    }
    several = {name: pairs["id"].filter(pairs["id"].is_duplicated()).n_unique() for name, pairs in counts.items()}
    varying = [name for name in cells if several[name] > max(1, _MIN_SHARE_WITH_SEVERAL * n_ids)]
    if not varying or not (ids.unique_counts() > n_parts).any():
        return []
    listed = [
        name
        for name in varying
        if name in categories and (header_key(name).endswith("id") or not cells[name].str.contains(_STATE).all())
    ]
    if listed == varying:
        log.warning(
            "read: %s has %s rows for %s ids, so each id gets all its values of %s. If a later row replaces the "
            "earlier ones, name these in columns.categories.",
            *(file_name, f"{len(ids):,}", f"{n_ids:,}", format_names(listed)),
        )
        return listed
    if listed:
        log.warning(
            "read: %s has %s rows for %s ids, which differ in %s, and only the last row of each id is kept. To keep "
            "all the values of a column, name it in columns.lists.",
            *(file_name, f"{len(ids):,}", f"{n_ids:,}", format_names(varying)),
        )
    return []


def warn_of_joined_values(name: str, texts: pl.Series, file_name: str) -> bool:
    """Warn if a column's values are combinations of fewer members, such as "Calm, Loud". Return whether they are."""
    distinct = texts.unique().sort()
    for separator in JOINING_MARKS:
        joined = distinct.filter(distinct.str.contains(separator, literal=True) & ~distinct.str.contains("://"))
        members = distinct.str.split(separator).explode().str.strip_chars().n_unique() if len(joined) else 0
        if 0 < members < len(distinct) and joined.str.contains(r"\p{L}").any():
            log.warning(
                "read: the %s values of %r in %s, such as %r, look like lists of only %s names. To make an attribute "
                "of each name, use --set columns.lists=%s --set 'columns.list_separator=%s'.",
                *(f"{len(distinct):,}", name, file_name, joined[0][:60], f"{members:,}", shlex.quote(name), separator),
            )
            return True
    return False


def warn_of_distinct_values(n_values: dict[str, int], n_ids: int, file_name: str) -> None:
    """Warn of the columns of categories in which nearly every id has a value of its own, such as a URL."""
    names = [name for name, count in n_values.items() if count >= max(_MIN_ROWS, _MIN_DISTINCT_SHARE * n_ids)]
    if names:
        log.warning(
            "read: nearly every row of %s has its own value of %s, so as a category it only repeats the id. Name "
            "such a column in columns.ignore, or in columns.title, columns.text or columns.numbers.",
            *(file_name, format_names(names)),
        )
