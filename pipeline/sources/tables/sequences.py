"""Read lines of the form "user item item ..." as a table with one row for each item."""

import re
from collections.abc import Iterator, Mapping

import polars as pl

from pipeline.config.schema import ITEM_ID, USER_ID
from pipeline.errors import RecmillError
from pipeline.sources.tables.columns import FIELD_COUNT, LINE, TableStream
from pipeline.sources.tables.text import UNDECODED

HEADER = [USER_ID, ITEM_ID]

_BLANK = " "
# Files that were joined with cat repeat their BOM.
_PADDING = " \t\xa0\ufeff"
_COMMENT_OR_HEADER = r'(?i)^#(?:\s|$)|^"?(?:user[_ -]?(?:id)?|uid)"?[\s,;]+"?(?:item|sequence|history)'


def open_sequences(blocks: Iterator[pl.Series], file_name: str) -> TableStream:
    """Open a text file of sequences as a table of users and items, in the order of the file.

    Blanks and tabs separate the ids, unless a comma or a semicolon follows the first user. A line without items gives
    no row, and neither does a comment after "# " or a header such as "user_id item_ids".
    """

    def rows(positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
        first_line, separator = 1, None
        for texts in blocks:
            lines = texts.str.strip_chars(_PADDING).alias("text").to_frame().with_row_index(LINE, offset=first_line)
            lines = lines.filter(~pl.col("text").str.contains(_COMMENT_OR_HEADER))
            first_line += len(texts)
            separator = separator or _find_separator(lines["text"])
            pairs = _split_lines(lines, separator or _BLANK)
            _reject_mixed_separators(pairs, separator or _BLANK, file_name)
            cells = {name: pl.col(HEADER[index]) for name, index in positions.items()}
            is_decoded = ~pl.any_horizontal(pl.col(HEADER).str.contains(UNDECODED, literal=True))
            yield pairs.select(LINE, pl.when(is_decoded).then(len(HEADER)).alias(FIELD_COUNT), **cells)

    return TableStream(f"{file_name}, line", HEADER, rows)


def _find_separator(lines: pl.Series) -> str | None:
    """Return what follows the user in the first line that has more than a user."""
    found = lines.str.extract(r"^[^\s,;]+\s*?([,;]|\s[^\s,;])").drop_nulls()
    if found.is_empty():
        return None
    return str(found[0]) if found[0] in ",;" else _BLANK


def _split_lines(lines: pl.DataFrame, separator: str) -> pl.DataFrame:
    """Return the line, user and item of each item in `lines`, which has LINE and the column "text"."""
    text = pl.col("text")
    ids = pl.col("ids")
    lines = lines.select(LINE, ids=text.str.extract_all(r"\S+") if separator == _BLANK else text.str.split(separator))
    pairs = lines.select(LINE, ids.list.first().alias(USER_ID), ids.list.slice(1).alias(ITEM_ID)).explode(ITEM_ID)
    # A spreadsheet pads the shorter lines with empty fields, and may quote each field.
    return pairs.with_columns(pl.col(HEADER).str.strip_chars(f'{_PADDING}"')).filter(pl.col(ITEM_ID) != "")


def _reject_mixed_separators(pairs: pl.DataFrame, separator: str, file_name: str) -> None:
    """Raise for lines such as "ann 1,2,3" or "ann,1 2 3", whose items would otherwise be taken for one."""
    # Between commas, ids may have blanks, so those are suspect only if no line has a second item.
    others = ",;|" if separator == _BLANK else " \t,;|" if pairs[LINE].is_unique().all() else ""
    if not others:
        return
    suspects = pairs.filter(pl.col(ITEM_ID).str.contains(f"[{re.escape(others)}]"))
    if 2 * suspects.height > pairs.height:
        raise RecmillError(
            f"{file_name}, line {suspects[LINE][0]}: {suspects[ITEM_ID][0][:40]!r} would be read as one item.\n"
            "Separate the user and all items in the same way: with blanks, with commas or with semicolons."
        )
