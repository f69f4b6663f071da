"""Run a query, and return its rows in Arrow types that keep their meaning."""

import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.sources.databases.address import Database
from pipeline.sources.databases.connection import quote_name

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection

# A float64 holds every whole number up to this one.
_MAX_EXACT_FLOAT = 2**53
_POSTGRESQL_NUMBERS = ("smallint", "integer", "bigint", "real", "double precision")
_POSTGRESQL_TIMES = ("date", "timestamp without time zone", "timestamp with time zone")
_SQLITE_TABLES = (
    "SELECT 'main', name, 1 FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
)
# information_schema would leave out materialised views.
_POSTGRESQL_TABLES = """
    SELECT nspname::text, relname::text, pg_table_is_visible(pg_class.oid)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
"""


def list_tables(connection: "Connection", database: Database) -> dict[str, str]:
    """Return each table and view as SQL spells it, by SCHEMA.NAME and, if that is enough to find it, by its name."""
    tables: dict[str, str] = {}
    with connection.execute(_SQLITE_TABLES if isinstance(database, Path) else _POSTGRESQL_TABLES) as cursor:
        for schema, name, is_visible in sorted(cursor.fetchall()):
            quoted = f"{quote_name(schema)}.{quote_name(name)}"
            tables |= dict.fromkeys([f"{schema}.{name}", name] if is_visible else [f"{schema}.{name}"], quoted)
    return tables


def run_query(connection: "Connection", database: Database, query: str) -> pa.Table:
    """Return the rows of one SELECT statement."""
    # As a subquery, it can be nothing but a single query. The line break ends a comment on its last line.
    subquery = "({}\n)".format(re.sub(r";(\s|--[^\n']*)*+\Z", "", query))
    table = (_read_sqlite if isinstance(database, Path) else _read_postgresql)(connection, subquery)
    # SELECT * gives the column of a join's condition twice.
    originals = {name: match[1] for name in table.column_names if (match := re.fullmatch(r"(.+):\d+", name))}
    copies = [name for name, first in originals.items() if first in table.column_names and table[name] == table[first]]
    return table.drop_columns(copies)


def _fetch(connection: "Connection", statement: str) -> pa.Table:
    with connection.execute(statement) as cursor:
        return cursor.fetch_arrow_table()


def _read_sqlite(connection: "Connection", subquery: str) -> pa.Table:
    """Give each column the narrowest type that holds all its values, since SQLite types values and not columns."""
    names = _fetch(connection, f"SELECT * FROM {subquery} LIMIT 0").column_names
    columns = [quote_name(name) for name in names]
    surveys = (
        f"group_concat(DISTINCT CASE WHEN typeof({column}) = 'integer' AND {column} NOT BETWEEN -{_MAX_EXACT_FLOAT} "
        f"AND {_MAX_EXACT_FLOAT} THEN 'big' ELSE typeof({column}) END)"
        for column in columns
    )
    found = _fetch(connection, f"SELECT {', '.join(surveys)} FROM {subquery}").columns
    kinds = [set((column[0].as_py() or "null").split(",")) - {"null"} for column in found]
    examples, casts = zip(*map(_sqlite_cast, columns, kinds), strict=True)
    # The driver takes the types from the first rows, which may all be null. So a row of examples goes first.
    rows = _fetch(connection, f"SELECT {', '.join(examples)} UNION ALL SELECT {', '.join(casts)} FROM {subquery}")
    return rows.slice(1).rename_columns(names)


def _sqlite_cast(column: str, kinds: set[str]) -> tuple[str, str]:
    """Return an example of the type that holds values of these kinds, and the SQL that converts the column to it."""
    if kinds and kinds <= {"integer", "big"}:
        return "0", f"CAST({column} AS INTEGER)"
    if kinds and kinds <= {"integer", "real"}:
        return "0.5", f"CAST({column} AS REAL)"
    if "blob" in kinds:
        return "x'00'", f"CAST({column} AS BLOB)"
    # The id 7 must not become 7.0 in some rows only.
    is_whole = f"typeof({column}) = 'real' AND {column} = CAST({column} AS INTEGER)"
    return "''", f"CAST(CASE WHEN {is_whole} THEN CAST({column} AS INTEGER) ELSE {column} END AS TEXT)"


def _read_postgresql(connection: "Connection", subquery: str) -> pa.Table:
    """Have the server convert the types that the driver would give as bytes, or in another unit."""
    names = _fetch(connection, f"SELECT * FROM {subquery} AS q LIMIT 0").column_names
    columns = [f"c{number}" for number in range(len(names))]
    # The columns are numbered, because a join may give two the same name.
    rows = f"{subquery} AS q({', '.join(columns)})"
    type_names = ", ".join(f"pg_typeof({column})::text" for column in columns)
    found = _fetch(
        connection, f"SELECT {type_names} FROM (SELECT) AS one LEFT JOIN (SELECT * FROM {rows} LIMIT 0) q ON true"
    )
    kinds = [column[0].as_py() for column in found.columns]
    table = _fetch(connection, f"SELECT {', '.join(map(_postgresql_cast, columns, kinds))} FROM {rows}")
    cells = [
        _parse_numeric(column) if kind in ("numeric", "money") else column
        for column, kind in zip(table.columns, kinds, strict=True)
    ]
    return pa.table(cells, names=_number_repeats(names))


def _postgresql_cast(column: str, kind: str) -> str:
    if kind in (*_POSTGRESQL_NUMBERS, "boolean", "bytea") or kind.removesuffix("[]") in _POSTGRESQL_NUMBERS:
        return column
    if kind in _POSTGRESQL_TIMES:
        return f"CASE WHEN isfinite({column}) THEN {column} END"
    if kind == "money":
        return f"{column}::numeric::text"
    # Text is the usual spelling of a uuid, an enum or JSON, and keeps every digit of a numeric.
    return f"{column}::text[]" if kind.endswith("[]") else f"{column}::text"


def _parse_numeric(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return whole numbers exactly, because they may be ids, and other numbers as floats."""
    texts = pc.if_else(pc.equal(texts, "NaN"), None, texts)
    if not pc.all(pc.match_substring_regex(texts, r"^-?\d+(\.0+)?$"), min_count=0).as_py():
        return texts.cast(pa.float64())
    texts = pc.replace_substring_regex(texts, r"\.0+$", "")
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts


def _number_repeats(names: list[str]) -> list[str]:
    """Call the second column of a name NAME:1, as SQLite does."""
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        numbered.append(f"{name}:{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return numbered
