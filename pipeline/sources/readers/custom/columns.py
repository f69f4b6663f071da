"""Which column of the user's own tables is what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import (
    IMDB_ID,
    ITEM_ID,
    LABEL,
    RATING,
    SPLIT,
    TEST,
    TIMESTAMP,
    TITLE,
    TRAIN,
    USER_ID,
    VALID,
    YEAR,
)
from pipeline.errors import RecmillError
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.tables import times, values
from pipeline.sources.tables.columns import Column, header_key
from pipeline.sources.tables.records import RecordReader

_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["valid", "validation", "val", "dev"], VALID),
    **dict.fromkeys(["test", "testing"], TEST),
}


def _id(name: str, *headers: str) -> Column:
    expected = "an id: it is empty, or a spreadsheet has rounded it"
    return Column(name, headers, values.any_id, expected, finish=values.without_float_suffix)


_USER = _id(USER_ID, "user_id", "user", "uid", "customer_id", "visitor_id")
_ITEM_NAMES = ("item_id", "item", "iid", "movie_id", "product_id", "book_id")
# Beside a column called id, these are attributes.
_ITEM_CODES = ("isbn", "asin", "sku")
_ITEM = _id(ITEM_ID, *_ITEM_NAMES, *_ITEM_CODES)
_TIME = Column(
    TIMESTAMP,
    ("timestamp", "time", "datetime", "date", "ts", "created_at"),
    times.seconds,
    times.EXPECTED,
    may_be_empty=True,
    optional=True,
)

# Each column is called as its setting in [columns] is.
ROLES = {
    INTERACTION_ROWS: (
        *(_USER, _ITEM),
        Column(RATING, ("rating", "stars", "score"), values.number, "a number", optional=True),
        Column(LABEL, ("label", "click", "clicked"), values.label, "0 or 1", optional=True),
        _TIME,
        Column(SPLIT, ("split",), values.one_of(_SPLITS, pl.String), "train, valid or test", optional=True),
    ),
    USER_ROWS: (replace(_USER, headers=(*_USER.headers, "id")),),
    ITEM_ROWS: (
        replace(_ITEM, headers=(*_ITEM_NAMES, "id", *_ITEM_CODES)),
        Column(TITLE, ("title",), optional=True),
        Column(YEAR, ("year",), values.between(0, 9999), "a year", may_be_empty=True, optional=True),
        Column(IMDB_ID, ("imdb_id",), values.imdb_id, "an IMDb id", may_be_empty=True, optional=True),
    ),
    TAG_ROWS: (replace(_USER, optional=True), _ITEM, values.tag_column("tag"), _TIME),
}


@dataclass(frozen=True)
class Header:
    """One table's columns, as its file spells them."""

    # By role.
    known: dict[str, Column]
    # Roles that the table needs, and has no column for.
    missing: list[str]
    # Neither known nor ignored.
    others: list[str]
    names: list[str]


def header_of(records: RecordReader, table: str, columns: Columns) -> Header:
    mapped = {role: name for role, name in columns.model_dump().items() if isinstance(name, str)}
    roles = [
        replace(role, headers=(mapped[role.name], *role.headers)) if role.name in mapped else role
        for role in ROLES[table]
    ]
    names = records.header(table, roles)
    # A row number that pandas or R wrote has no name of its own.
    free = [name for name in names if name and not name.startswith(("Unnamed: ", "__index_level_"))]
    free = [name for name in free if not is_among(name, columns.ignore)]
    known = {}
    # The recipe's word goes before the usual names.
    for role in sorted(roles, key=lambda role: role.name not in mapped):
        is_attribute = role.name in (YEAR, IMDB_ID) and any(
            is_among(role.name, kind) for kind in columns.kinds.values()
        )
        if (at := role.position_in(free)) is not None and not is_attribute:
            known[role.name] = replace(role, headers=(free.pop(at),), optional=False)
    missing = [role.name for role in roles if not role.optional and role.name not in known]
    return Header({role.name: known[role.name] for role in roles if role.name in known}, missing, free, names)


def is_among(name: str, names: Sequence[str]) -> bool:
    return header_key(name) in map(header_key, names)


def check_names(headers: dict[str, Header], columns: Columns) -> None:
    """A misspelt name in the recipe would otherwise change nothing, and say nothing."""
    everywhere = list(dict.fromkeys(name for header in headers.values() for name in header.names if name))
    for setting, given in columns.model_dump(exclude={"list_separator"}, exclude_none=True).items():
        for name in [given] if isinstance(given, str) else given:
            if not is_among(name, everywhere):
                raise RecmillError(
                    f"columns.{setting} names {name!r}, which no table has.\nThe columns are {listed(everywhere)}."
                )


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", …" if len(names) > 30 else "")
