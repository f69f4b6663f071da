"""Finding out where everyone's lists are to go: into a file, or into a table of a database."""

import os
import re
from pathlib import Path

from flows.outputs.list_files import ListFile
from flows.outputs.list_tables import DEFAULT_TABLE, ListTable
from flows.runtime.request import StrPath
from pipeline.errors import RecmillError
from pipeline.sources.databases.address import has_password, is_sqlite_file, parse_database_url

SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# A single letter would be a Windows drive. A URL that has been through pathlib keeps only one of its slashes.
_URL = re.compile(r"[a-z][\w+:]+:/", re.IGNORECASE)


def list_output(out: StrPath | None, table: str | None) -> ListFile | ListTable | None:
    """Return what a user's --out and --table name, and refuse what cannot be written. Nothing is connected to."""
    output = _parse(os.fspath(out), DEFAULT_TABLE if table is None else table) if out else None
    if table is not None and not isinstance(output, ListTable):
        raise RecmillError(
            "--table names a table, but the lists do not go to a database.\n"
            "Send them to a .db file or to postgresql://USER@HOST/DATABASE, or leave out --table."
        )
    return output


def _parse(out: str, table: str) -> ListFile | ListTable:
    if database := parse_database_url(out):
        return ListTable(database, table)
    if _URL.match(out) or has_password(out):
        # The address is not repeated, since it may hold a password.
        raise RecmillError(
            "recmill cannot write lists to this kind of address.\n"
            "Give a local file, sqlite:///FILE or postgresql://USER@HOST/DATABASE, as a string."
        )
    path = Path(out).expanduser().absolute()
    is_database = path.suffix.lower() in SQLITE_SUFFIXES or is_sqlite_file(path)
    return ListTable(path, table) if is_database else ListFile(path)
