"""Open a connection to a database, and explain its errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.errors import RecmillError
from pipeline.sources.databases.address import Database

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection

# How long to wait for a server to answer, or for another program to unlock a SQLite file.
WAIT_SECONDS = 30


@contextmanager
def connect(database: Database, *, read_only: bool) -> Iterator["Connection"]:
    """Yield a connection inside a transaction, which is rolled back unless the caller commits it.

    libpq takes PostgreSQL's password from PGPASSWORD or PGPASSFILE, so it never passes through recmill. An error of
    the database, in connecting or in the block, is raised as a RecmillError.

    Args:
        database: What `parse_database_url` returned, or the path of a SQLite file.
        read_only: Whether the database refuses every change. All queries then see it as it was at one moment.
            Otherwise a missing SQLite file is created.
    """
    try:
        from adbc_driver_postgresql import dbapi as postgresql
        from adbc_driver_sqlite import dbapi as sqlite
    except ImportError:
        raise RecmillError(
            f"{database} is a database, and its driver is not installed.\nInstall recmill[databases]."
        ) from None

    if isinstance(database, Path):
        driver, uri = sqlite.connect, f"{database.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        setup = [f"PRAGMA busy_timeout = {WAIT_SECONDS * 1000}"]
        remedy = "Check the file's path and permissions."
    else:
        driver, uri = postgresql.connect, _with_timeout(database)
        setup = ["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"] if read_only else []
        remedy = "Check the URL, that the server is running, and the password in PGPASSWORD or PGPASSFILE."
    with explaining_database_errors(f"Could not connect to {database}", remedy):
        connection = driver(uri)
    with explaining_database_errors(str(database), "Check the database and your rights in it."), connection:
        with connection.cursor() as cursor:
            for statement in setup:
                cursor.execute(statement)
        yield connection


@contextmanager
def explaining_database_errors(subject: str, remedy: str) -> Iterator[None]:
    """Raise an error of ADBC as a RecmillError that gives `subject`, the database's own words and `remedy`."""
    from adbc_driver_manager import Error

    try:
        yield
    except Error as error:
        # The driver puts its status and its own name first, and the statement on further lines.
        reason = re.sub(r"^[A-Z_]+: (\[\w+\] )?(.*?ERROR:  |Failed to [\w ]+: )?", "", str(error)).partition("\n")[0]
        raise RecmillError(f"{subject}: {reason.rstrip('. ')}.\n{remedy}") from None


def quote_name(name: str) -> str:
    """Quote the name of a table or column, so that SQL reads it as a name whatever it holds."""
    return '"' + name.replace('"', '""') + '"'


def _with_timeout(url: str) -> str:
    # By itself, libpq waits for as long as the operating system does.
    if "connect_timeout=" in url or "PGCONNECT_TIMEOUT" in os.environ:
        return url
    return f"{url}{'&' if '?' in url else '?'}connect_timeout={WAIT_SECONDS}"
