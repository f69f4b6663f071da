"""Taking the users' ids out of the messages that Prefect has recorded in the data directory."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from flows.forgetting.findings import Findings
from flows.forgetting.user_ids import UserIds
from pipeline.errors import RecmillError

# A run's warnings and errors reach its log, its states, its summary and its events, in columns of these names.
_TEXT_COLUMNS = ("message", "data", "payload", "resource", "description")
# A schedule's server may be writing to the database.
_WAIT_SECONDS = 60
_WHY = "has messages that quote their id, which is taken out of them"


def find_prefect_messages(data_dir: Path, users: UserIds, findings: Findings) -> None:
    """Add Prefect's database and its server's log if they quote an id, and any other place where Prefect records."""
    home = data_dir / "prefect"
    database, log_file = home / "prefect.db", home / "server.log"
    if database.is_file():
        with _opened(database, users) as connection:
            queries = (f'SELECT 1 FROM "{table}" WHERE {_quotes_id(column)}' for table, column in _columns(connection))
            if any(connection.execute(query).fetchone() for query in queries):
                findings.remove_later(database, _WHY, partial(_redact_database, database, users))
    if log_file.is_file() and users.are_quoted_in(log_file.read_text(encoding="utf-8", errors="replace")):
        findings.remove_later(log_file, _WHY, partial(_redact_file, log_file, users))
    other_home = os.environ.get("PREFECT_HOME")
    if os.environ.get("PREFECT_API_URL"):
        findings.not_reached["PREFECT_API_URL"] = "names a server whose logs may quote their id"
    elif other_home and Path(other_home).resolve() != home.resolve():
        findings.not_reached[other_home] = "is PREFECT_HOME, whose logs may quote their id"


@contextmanager
def _opened(database: Path, users: UserIds) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(database, timeout=_WAIT_SECONDS, isolation_level=None)) as connection:
            connection.create_function("redact", 1, users.redact, deterministic=True)
            yield connection
    except sqlite3.Error as error:
        raise RecmillError(
            f"{database} could not be searched or changed ({error}).\n"
            "Stop the schedule and run again. Or delete the file, which holds only the records of past runs."
        ) from None


def _columns(connection: sqlite3.Connection) -> list[tuple[str, str]]:
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return [(table, column) for table, column in connection.execute(query) if column in _TEXT_COLUMNS]


def _quotes_id(column: str) -> str:
    return f"""CASE WHEN typeof("{column}") = 'text' THEN redact("{column}") != "{column}" END"""


def _redact_database(database: Path, users: UserIds) -> None:
    with _opened(database, users) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        for table, column in _columns(connection):
            connection.execute(f'UPDATE "{table}" SET "{column}" = redact("{column}") WHERE {_quotes_id(column)}')
        # Earlier versions of the rows would otherwise stay in the file's free pages and in its write-ahead log.
        connection.execute("VACUUM")
        is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_busy:
            raise sqlite3.OperationalError("a server is reading its write-ahead log")


def _redact_file(file: Path, users: UserIds) -> None:
    # It is written in place, because a running server has it open.
    file.write_text(users.redact(file.read_text(encoding="utf-8", errors="replace")), encoding="utf-8")
