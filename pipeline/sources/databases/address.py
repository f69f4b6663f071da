"""Recognise a database's address and a query, without importing a driver."""

import re
from pathlib import Path
from urllib.parse import unquote

from pipeline.errors import RecmillError

# A PostgreSQL URL without a password, or the absolute path of a SQLite file.
Database = str | Path

_SQLITE_MAGIC = b"SQLite format 3\0"
# SQLAlchemy's URLs may name a driver, as in postgresql+psycopg://.
_POSTGRESQL = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite(?:\+\w+)?:///", re.IGNORECASE)
# It is lenient, because a password that is typed without percent-encoding may hold any character.
_PASSWORD = re.compile(r":/+[^:/]*:.*@|(?:^|[?&;\s])(?:ssl)?password\s*=", re.IGNORECASE | re.DOTALL)
_QUERY = re.compile(r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+(?:select|with|values)[\s(*\"]", re.IGNORECASE | re.DOTALL)


def is_postgresql(address: object) -> bool:
    """Return whether a value is a PostgreSQL URL."""
    return isinstance(address, str) and bool(_POSTGRESQL.match(address))


def is_sqlite_file(path: Path) -> bool:
    """Return whether a path is a SQLite database, whatever its suffix."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def is_query(text: str) -> bool:
    """Return whether text is a SQL query, as opposed to the name of a table or file.

    >>> is_query("-- paid orders\\nSELECT * FROM orders"), is_query("selected.csv")
    (True, False)
    """
    return bool(_QUERY.match(text))


def has_password(address: str) -> bool:
    """Return whether a URL or connection string holds a password."""
    return bool(_PASSWORD.search(unquote(address)))


def parse_database_url(url: str, base: Path = Path()) -> Database | None:
    """Return the database that a URL names, or None if it is not a database's URL. A password in it is refused.

    Args:
        url: postgresql://USER@HOST:PORT/DATABASE, sqlite:///RELATIVE/PATH or sqlite:////ABSOLUTE/PATH.
        base: The folder that a relative path starts from.
    """
    if match := _SQLITE.match(url):
        return (base / Path(url[match.end() :]).expanduser()).absolute()
    if not (match := _POSTGRESQL.match(url)):
        return None
    if has_password(url):
        raise RecmillError(
            "The database's URL has a password in it, which logs and records of the run would show.\n"
            "Leave it out, as in postgresql://USER@HOST/DATABASE, and set PGPASSWORD or PGPASSFILE in the environment."
        )
    return f"postgresql://{url[match.end() :]}"
