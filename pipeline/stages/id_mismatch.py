"""Explain why two tables' ids do not match, where they are spellings of the same ids."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

_Spelling = Callable[[pl.Expr], pl.Expr]

# What may differ, how to spell an id without it, and what to do about it.
_CAUSES: tuple[tuple[str, _Spelling, str], ...] = (
    (
        "leading zeros",
        lambda ids: ids.str.strip_chars_start("0"),
        "A spreadsheet or pandas strips them from numbers. Export the table again with its ids as text.",
    ),
    (
        "a trailing .0",
        lambda ids: ids.str.replace(r"[.,]0+$", ""),
        "pandas adds it to a column of whole numbers that has gaps. Export the table again with its ids as text.",
    ),
    ("letter case", lambda ids: ids.str.to_lowercase(), "Ids are matched exactly, so spell them alike in both."),
    (
        "blanks, punctuation, zeros or case",
        lambda ids: (
            ids.str.replace(r"[.,]0+$", "").str.replace_all(r"[\W_]", "").str.to_lowercase().str.strip_chars_start("0")
        ),
        "Ids are matched exactly, so spell them alike in both.",
    ),
    (
        "a prefix",
        lambda ids: ids.str.replace(r"^\D*0*", ""),
        "Ids are matched exactly, so spell them alike in both.",
    ),
)


@dataclass(frozen=True)
class Mismatch:
    """Describes the ids of one table that another has in a different spelling.

    Attributes:
        cause: What differs, such as "leading zeros".
        remedy: A sentence on what to do.
        count: The number of the first table's ids that this explains.
        example: One of them, and its spelling in the other table.
    """

    cause: str
    remedy: str
    count: int
    example: tuple[str, str]


def find_mismatch(unmatched: pl.Series, others: pl.Series) -> Mismatch | None:
    """Return the difference that explains the most ids, or None if none explains a tenth of them.

    Args:
        unmatched: The distinct ids of one table that the other lacks.
        others: The distinct ids of the other table that the first lacks.

    >>> find_mismatch(pl.Series(["007", "12"]), pl.Series(["7", "9"])).example
    ('007', '7')
    """
    best = None
    for cause, spell, remedy in _CAUSES:
        key = spell(pl.col("id")).alias("key")
        left, right = (ids.alias("id").sort().to_frame().with_columns(key) for ids in (unmatched, others))
        pairs = left.filter(pl.col("key") != "").join(
            right.unique("key", keep="first"), on="key", maintain_order="left"
        )
        if pairs.height > (best.count if best else 0) and 10 * pairs.height >= len(unmatched):
            best = Mismatch(cause, remedy, pairs.height, (pairs["id"][0], pairs["id_right"][0]))
    return best
