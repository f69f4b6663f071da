"""Match the columns of a user's own tables to their roles, such as user id, rating or timestamp."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from pipeline.config.recipe import Columns
from pipeline.config.schema import (
    EVENT,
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
    WEIGHT,
    YEAR,
)
from pipeline.errors import RecmillError
from pipeline.sources.catalog import INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.readers.custom.event_time import choose_time
from pipeline.sources.tables import limits, times, values
from pipeline.sources.tables.columns import Column, Parser, TextFormat
from pipeline.sources.tables.headers import header_key
from pipeline.sources.tables.partitions import partition_dates, partition_values
from pipeline.sources.tables.table_reader import TableReader

_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["valid", "validation", "val", "dev"], VALID),
    **dict.fromkeys(["test", "testing"], TEST),
}


def _id_column(name: str, *headers: str) -> Column:
    expected = "an id: it is empty, or a spreadsheet has rounded it"
    return Column(name, headers, values.any_id, expected, finish=values.without_float_suffix)


def as_one_text(cells: pl.Series) -> pl.Series:
    """Format typed cells for a text column, where a list's members are words or paragraphs. Null becomes ""."""
    if cells.dtype.is_nested():
        cells = cells.cast(pl.List(pl.String)).list.join(" ")
    return values.to_text(cells)


def _within_rating_limit(parse: Parser) -> Parser:
    """Return a parser that is like `parse`, but refuses the numbers that are too large to train on."""

    def parse_rating(cells: pl.Series, text_format: TextFormat) -> pl.Series:
        ratings = parse(cells, text_format)
        return values.null_unless(ratings, ratings.abs() <= limits.RATING_MAGNITUDE)

    return parse_rating


_RATING = Column(
    RATING,
    ("rating", "stars", "score"),
    _within_rating_limit(values.number),
    f"a number from -{limits.RATING_MAGNITUDE:g} to {limits.RATING_MAGNITUDE:g}",
    optional=True,
    convert=_within_rating_limit(values.number),
)
_USER_NAMES = ("user_id", "user", "uid", "customer_id", "visitor_id")
_OTHER_USER_NAMES = (
    *(f"{name}_id" for name in ("reviewer", "client", "member", "buyer", "shopper", "account", "session")),
    *("customer", "visitor", "username"),
)
_USER = _id_column(USER_ID, *_USER_NAMES, *_OTHER_USER_NAMES)
_ITEM_NAMES = ("item_id", "item", "iid", "movie_id", "product_id", "book_id")
# These are the item's id only if the table has no column called id. Otherwise they are attributes.
_ITEM_CODES = (
    *("isbn", "asin", "sku", "parent_asin", "stock_code", "product_code", "item_code"),
    *(f"{name}_id" for name in ("article", "business", "anime", "game", "app", "track", "song", "artist", "video")),
    *("product", "movie"),
)
_ITEM = _id_column(ITEM_ID, *_ITEM_NAMES, *_ITEM_CODES)
_TIME = Column(
    TIMESTAMP,
    ("timestamp", "time", "datetime", "date", "ts", "created_at"),
    times.seconds,
    times.EXPECTED,
    may_be_empty=True,
    optional=True,
    convert=times.seconds,
)

_EVENT_TIME = replace(_TIME, fraction=times.nanoseconds)
_LABEL = Column(LABEL, ("label", "click", "clicked"), values.label, "0 or 1", optional=True, convert=values.label)
_SPLIT = Column(SPLIT, ("split",), values.one_of(_SPLITS, pl.String), "train, valid or test", optional=True)

# The roles that each table's columns can have. A role is named after its setting in [columns].
ROLES = {
    INTERACTION_ROWS: (_USER, _ITEM, _RATING, _LABEL, _EVENT_TIME, _SPLIT),
    USER_ROWS: (replace(_USER, headers=(*_USER_NAMES, "id", *_OTHER_USER_NAMES)),),
    ITEM_ROWS: (
        replace(_ITEM, headers=(*_ITEM_NAMES, "id", *_ITEM_CODES)),
        Column(TITLE, ("title",), optional=True, convert=lambda cells, _: as_one_text(cells)),
        Column(
            YEAR,
            ("year",),
            values.between(0, 9999),
            "a year",
            may_be_empty=True,
            optional=True,
            convert=values.between(0, 9999),
        ),
        Column(IMDB_ID, ("imdb_id",), values.imdb_id, "an IMDb id", may_be_empty=True, optional=True),
    ),
    TAG_ROWS: (replace(_USER, optional=True), _ITEM, values.tag_column("tag"), _TIME),
}
_OTHER_TIME_NAMES = (
    *(f"{what}_{when}" for what in ("event", "order", "invoice", "purchase", "transaction") for when in _TIME.headers),
    *("unix_review_time", "t_dat"),
)
# The interactions have these roles under the list tasks. The other tasks keep to the shorter lists of names, since a
# column that they now pass over must not begin to change their datasets.
LOG_ROLES = (
    _USER,
    _ITEM,
    replace(_RATING, headers=(*_RATING.headers, "overall", "book_rating")),
    _LABEL,
    replace(_EVENT_TIME, headers=(*_TIME.headers, *_OTHER_TIME_NAMES)),
    _SPLIT,
    Column(
        EVENT,
        ("event", "event_type", "event_name", "action", "behavior", "behavior_type", "interaction_type"),
        lambda texts, _: values.null_unless(texts.str.to_lowercase(), texts != ""),
        "a type of event",
        optional=True,
        finish=values.without_float_suffix,
    ),
    replace(
        _RATING, name=WEIGHT, headers=("weight", "quantity", "qty", "count", "plays", "play_count"), may_be_empty=True
    ),
)
_TITLE_IN_LOG = Column(TITLE, ("title", "product_name", "item_name", "description"), optional=True)


@dataclass(frozen=True)
class Header:
    """Holds the result of matching one table's columns to roles.

    Attributes:
        known: The column of each role that was found, with the file's spelling as its first header.
        missing: The required roles for which no column was found.
        others: The names of the columns that have no role and are not ignored.
        names: All column names, as the file spells them.
    """

    known: dict[str, Column]
    missing: list[str]
    others: list[str]
    names: list[str]


def match_tables(reader: TableReader, columns: Columns, is_log: bool) -> dict[str, Header]:
    """Match the columns of each table that the source has. Held-out files count as parts of the interactions.

    With `is_log`, as under the list tasks, the interactions may also have types and weights.
    """
    roles: dict[str, Sequence[Column]] = ROLES | ({INTERACTION_ROWS: LOG_ROLES} if is_log else {})
    if not is_log and not columns.user_id and _has_other_user_name(reader):
        roles[INTERACTION_ROWS] = [role for role in LOG_ROLES if role.name not in (EVENT, WEIGHT)]
    if ITEM_ROWS not in reader.files.parts and (is_log or columns.title):
        roles[INTERACTION_ROWS] = (*roles[INTERACTION_ROWS], _TITLE_IN_LOG)
    return {
        table: match_columns(reader, table, columns, roles[table]) for table in roles if table in reader.files.parts
    }


def _has_other_user_name(reader: TableReader) -> bool:
    """Return whether the users have a name such as Amazon's reviewerID. No dataset then rests on the shorter lists."""
    names = reader.header(INTERACTION_ROWS, ROLES[INTERACTION_ROWS])
    return _USER.position_in(names) is not None and not any(is_among(name, names) for name in _USER_NAMES)


def match_columns(reader: TableReader, table: str, columns: Columns, possible: Sequence[Column] = ()) -> Header:
    """Read a table's header and match its columns to roles.

    Args:
        reader: The source's reader.
        table: The table's name, such as INTERACTION_ROWS.
        columns: The recipe's settings, which take precedence over the usual names.
        possible: The roles that the columns can have, if they are not the table's ROLES.
    """
    mapped = {role: name for role, name in columns.model_dump().items() if isinstance(name, str)}
    roles = [
        replace(role, headers=(mapped[role.name], *role.headers)) if role.name in mapped else role
        for role in possible or ROLES[table]
    ]
    names = reader.header(table, roles)
    if table in (USER_ROWS, ITEM_ROWS):
        names = [*names, *reader.later_columns(table, roles)]
    # pandas and R save their row index as a column with no name, or with one of these.
    unassigned = [name for name in names if name and not name.startswith(("Unnamed: ", "__index_level_"))]
    unassigned = [name for name in unassigned if not is_among(name, columns.ignore)]
    known = {}
    # The roles that the recipe maps choose their columns first.
    for role in sorted(roles, key=lambda role: role.name not in mapped):
        has_stated_kind = any(is_among(role.name, stated) for stated in columns.kinds.values())
        is_attribute = role.name in (YEAR, IMDB_ID) and has_stated_kind
        if (index := role.position_in(unassigned)) is not None and not is_attribute:
            known[role.name] = replace(role, headers=(unassigned.pop(index),), optional=False)
    # A role that only later parts have would change what the earlier rows mean, so the recipe has to name it.
    if absent := [role for role in roles if role.name in mapped and not is_among(role.headers[0], names)]:
        later = reader.later_columns(table, roles)
        for role in (role for role in absent if is_among(role.headers[0], later)):
            earlier = known[role.name].headers if role.name in known else ()
            known[role.name] = replace(role, headers=(role.headers[0], *earlier), optional=False)
    missing = [role.name for role in roles if not role.optional and role.name not in known]
    header = Header({role.name: known[role.name] for role in roles if role.name in known}, missing, unassigned, names)
    return header if reader.has_sequences else _with_partition_dates(reader, table, roles, columns, header)


def _with_partition_dates(
    reader: TableReader, table: str, roles: Sequence[Column], columns: Columns, header: Header
) -> Header:
    """Match the time again if the table's folders have dates, which serve where a row has no time of its own."""
    parts, role = reader.files.parts[table], next((role for role in roles if role.name == TIMESTAMP), None)
    taken = [*columns.ignore, *(column.headers[0] for name, column in header.known.items() if name != TIMESTAMP)]
    dated = dict.fromkeys(name for part in parts for name in partition_dates(part.member))
    if not role or not (folders := [name for name in dated if not is_among(name, taken)]):
        return header
    first, found = reader.first_part(table, roles), header.known.get(TIMESTAMP)
    time: Column | None
    if found and columns.timestamp and is_among(columns.timestamp, found.headers):
        time = found if is_among(columns.timestamp, folders) else replace(found, headers=(*found.headers, *folders))
    else:
        time = choose_time(reader.part_reader(table, roles), parts[parts.index(first) :], role, folders, taken)
    if not time:
        return header
    of_date = [name for name in partition_values(first.member) if is_among(name, ("year", "month", "hour", "minute"))]
    candidates = (*header.others, *(found.headers if found else ()))
    others = [name for name in candidates if not is_among(name, [*time.headers, *of_date])]
    return replace(header, known=header.known | {TIMESTAMP: time}, others=others)


def is_among(name: str, names: Sequence[str]) -> bool:
    """Return whether `name` is one of `names`, ignoring letter case and punctuation."""
    return name in names or header_key(name) in map(header_key, names)


def check_column_settings(
    reader: TableReader, headers: dict[str, Header], columns: Columns, other_names: Sequence[str] = ()
) -> None:
    """Raise if the recipe names a column that no table has, since a typo would otherwise be ignored silently.

    `other_names` are the columns of the tables that are not read.
    """
    names_read = [name for header in headers.values() for name in header.names]
    all_names = list(dict.fromkeys(filter(None, [*names_read, *other_names])))
    for setting, given in columns.model_dump(exclude={"list_separator"}, exclude_none=True).items():
        for name in [given] if isinstance(given, str) else given:
            if not is_among(name, all_names):
                later = (reader.later_columns(table, [*header.known.values()]) for table, header in headers.items())
                all_names += [other for names in later for other in names if other not in all_names]
            if not is_among(name, all_names):
                raise RecmillError(
                    f"columns.{setting} names {name!r}, which no table has.\nThe columns are {format_names(all_names)}."
                )


def format_names(names: Sequence[str]) -> str:
    """Format names for a message, shortening long names and long lists."""
    return ", ".join(repr(name[:40]) for name in names[:30]) + (", …" if len(names) > 30 else "")
