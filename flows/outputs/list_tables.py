"""Replacing the rows of a database table with everyone's lists, in one transaction."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from flows.outputs.list_files import read_batches
from flows.outputs.origin import WRITTEN_AT
from pipeline.config.schema import ITEM_ID, TITLE, USER_ID
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.databases.address import Database
from pipeline.sources.databases.connection import WAIT_SECONDS, connect, explaining_database_errors, quote_name
from pipeline.store.copies import record_copy

if TYPE_CHECKING:
    import polars as pl
    from adbc_driver_manager.dbapi import Connection, Cursor

DEFAULT_TABLE = "recommendations"
# A table without one of these holds something else, and is left alone.
LIST_COLUMNS = (USER_ID, "rank", ITEM_ID, TITLE, "score")
# PostgreSQL would cut a longer name short, and so perhaps mean another table.
MAX_NAME_BYTES = 63
# The new rows arrive in this temporary table, so that the real one is locked only for a copy within the database.
STAGING = "recmill_new_lists"


@dataclass(frozen=True)
class ListTable:
    """A table that gets everyone's lists. In PostgreSQL, its name may be SCHEMA.TABLE."""

    database: Database
    name: str

    def __post_init__(self) -> None:
        is_valid = all(0 < len(part.encode()) <= MAX_NAME_BYTES and part.isprintable() for part in self._name_parts)
        if not is_valid or self.name.lower() == STAGING:
            raise RecmillError(
                f"A table cannot be called {self.name[:80]!r}.\nGive --table a name of 1 to {MAX_NAME_BYTES} bytes."
            )

    @property
    def path(self) -> Path | None:
        """The file of a SQLite database."""
        return self.database if isinstance(self.database, Path) else None

    @property
    def address(self) -> str:
        """What names the database in any working directory. It holds no password."""
        return f"sqlite:///{self.path}" if self.path else str(self.database)

    def write(self, lists: Path, origin: Mapping[str, str]) -> None:
        """Replace the table's rows. The table itself stays, and with it its grants, indexes and views."""
        subject = f"The table {self.name} of {self.database} stays as it was"
        remedy = "Check your rights, the table's columns and constraints, and that no other program has locked it."
        with self._connect() as connection, explaining_database_errors(subject, remedy), connection.cursor() as cursor:
            columns = self._stage(cursor, read_batches(lists, origin))
            self._wait_for_other_writers(cursor)
            self._prepare_table(cursor, columns)
            record_copy(lists.parent, "a table of lists", f"{self.name} in {self.database}")
            n_rows = self._replace_rows(cursor, list(columns))
            connection.commit()
        log.info("The table %s of %s now has %s rows.", self.name, self.database, f"{n_rows:,}")

    def warn_if_unusable(self) -> None:
        """Look at the table long before it is written. A database that is down now may be back by then."""
        try:
            with self._connect() as connection, connection.cursor() as cursor:
                self._list_columns(cursor)
        except RecmillError as error:
            log.warning("As things are, no lists can be written. %s", " ".join(str(error).split()))

    def _connect(self) -> AbstractContextManager["Connection"]:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        return connect(self.database, read_only=False)

    @property
    def _name_parts(self) -> list[str]:
        return [self.name] if self.path else self.name.split(".", 1)

    @property
    def _quoted(self) -> str:
        return ".".join(map(quote_name, self._name_parts))

    def _stage(self, cursor: "Cursor", batches: Iterator["pl.DataFrame"]) -> dict[str, str]:
        """Copy the rows into the temporary table, and return the SQL type that each column should have."""
        import polars as pl

        empty = next(batches)
        cursor.adbc_ingest(STAGING, empty.to_arrow(), mode="create", temporary=True)
        for batch in batches:
            # PostgreSQL's text cannot hold this character, and one title should not hold back all lists.
            rows = batch.with_columns(pl.col(TITLE).str.replace_all("\0", "", literal=True))
            cursor.adbc_ingest(STAGING, rows.to_arrow(), mode="append", temporary=True)
        types = {name: _sql_type(dtype) for name, dtype in empty.schema.items()}
        return types if self.path else types | {WRITTEN_AT: "timestamp with time zone"}

    def _wait_for_other_writers(self, cursor: "Cursor") -> None:
        if self.path:
            # SQLite waits for the write lock only in a transaction that has not read yet.
            cursor.execute("COMMIT")
            cursor.execute("BEGIN IMMEDIATE")
            return
        # Otherwise each of two runs would delete only the old rows, and not those of the other.
        cursor.execute(f"SET LOCAL lock_timeout = '{WAIT_SECONDS}s'")
        cursor.execute(f"SELECT 1 FROM pg_advisory_xact_lock({zlib.crc32(self._name_parts[-1].encode())})")
        cursor.fetchall()

    def _prepare_table(self, cursor: "Cursor", columns: Mapping[str, str]) -> None:
        """Create the table, or add the columns that it lacks."""
        definitions = {name: f"{quote_name(name)} {sql_type}" for name, sql_type in columns.items()}
        if not (existing := self._list_columns(cursor)):
            # The constraint is also the index by which a user's list is looked up.
            cursor.execute(f'CREATE TABLE {self._quoted} ({", ".join(definitions.values())}, UNIQUE (user_id, "rank"))')
            return
        for name in (name for name in columns if name not in existing):
            cursor.execute(f"ALTER TABLE {self._quoted} ADD COLUMN {definitions[name]}")

    def _replace_rows(self, cursor: "Cursor", columns: list[str]) -> int:
        casts = self._list_columns(cursor)
        values = (f"CAST({quote_name(name)} AS {casts[name]})" if casts[name] else quote_name(name) for name in columns)
        # TRUNCATE would block readers, and show an empty table to those whose snapshot is older.
        cursor.execute(f"DELETE FROM {self._quoted}")
        cursor.execute(
            f"INSERT INTO {self._quoted} ({', '.join(map(quote_name, columns))}) "
            f"SELECT {', '.join(values)} FROM {STAGING}"
        )
        cursor.execute(f"SELECT count(*) FROM {STAGING}")
        [(n_rows,)] = cursor.fetchall()
        # A connection pool would hand the session, with its temporary table, to the next run.
        cursor.execute(f"DROP TABLE {STAGING}")
        return int(n_rows)

    def _list_columns(self, cursor: "Cursor") -> dict[str, str]:
        """Return each existing column with the type to cast to, or "", and refuse what is not a table of lists."""
        if self.path:
            cursor.execute(
                "SELECT t.type = 'table', lower(c.name), '' FROM sqlite_master t, pragma_table_info(t.name) c "
                "WHERE t.name = ? COLLATE NOCASE",
                [self.name],
            )
        else:
            # Ids become numbers or UUIDs only by a cast. Text gets none, since a cast to varchar(n) would cut it short.
            cursor.execute(
                "SELECT relkind IN ('r', 'p'), attname::text, "
                "CASE typcategory WHEN 'S' THEN '' ELSE format_type(atttypid, atttypmod) END "
                "FROM pg_class t JOIN pg_attribute ON attrelid = t.oid JOIN pg_type y ON y.oid = atttypid "
                "WHERE t.oid = to_regclass($1) AND attnum > 0",
                [self._quoted],
            )
        rows = cursor.fetchall()
        casts, is_view = {name: cast for _, name, cast in rows}, any(not is_table for is_table, _, _ in rows)
        missing = [name for name in LIST_COLUMNS if name not in casts]
        if casts and (missing or is_view):
            reason = f"it has no {', '.join(missing)}" if missing else "it is a view"
            raise RecmillError(
                f"{self.name} in {self.database} is not a table of lists ({reason}), so it was left as it is.\n"
                "Give --table another name."
            )
        return casts


def _sql_type(dtype: "pl.DataType") -> str:
    return "integer" if dtype.is_integer() else "real" if dtype.is_float() else "text"
