"""Decide which of a recipe's tables come from a database or S3, and make each an input of the read stage."""

import pkgutil
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.addresses import S3, is_absolute_path, is_s3
from pipeline.sources.catalog import (
    HELD_OUT_ROWS,
    INTERACTION_ROWS,
    ITEM_ROWS,
    OWN_TABLES,
    RELEASES,
    TAG_ROWS,
    USER_ROWS,
)
from pipeline.sources.databases.address import is_postgresql, is_query, is_sqlite_file
from pipeline.sources.snapshots.folder import SNAPSHOTS, SnapshotFolder, remove_unused
from pipeline.sources.tables.discovery import OutsideTable, TablePaths
from pipeline.sources.tables.table_names import STANDARD_NAMES
from pipeline.store.hashing import FileHashes, hash_value
from pipeline.store.location import mark_used

# Each table's query, name or S3 address. None means that it is looked for under its usual names, and may be absent.
Selection = Mapping[str, str | None]


@dataclass(frozen=True)
class Snapshot:
    """Describes the local copy of some tables of one database, or of S3.

    Attributes:
        origin: A PostgreSQL URL, a SQLite file, or an S3 address.
        tables: What to copy.
        raw_dir: The data directory's raw folder.
        offline: Whether no server may be asked.
    """

    origin: str | Path
    tables: Selection
    raw_dir: Path
    offline: bool

    @property
    def name(self) -> str:
        """Return what messages call the source. With no more origin than "s3://", that is the tables' addresses."""
        return ", ".join(filter(None, self.tables.values())) if self.origin == S3 else str(self.origin)

    @property
    def folder(self) -> SnapshotFolder:
        """Return the folder of the copy, which may not exist yet."""
        return SnapshotFolder(self.raw_dir / SNAPSHOTS / hash_value([self.origin, self.tables])[:16])

    @property
    def exists(self) -> bool:
        """Return whether there is a whole copy, however old."""
        return bool(self.folder.record.get("is_complete"))

    @property
    def is_due(self) -> bool:
        """Return whether a run takes a new copy, as each does that may reach the source."""
        return isinstance(self.origin, Path) or not self.offline

    @property
    def unnamed(self) -> list[str]:
        """Return the tables that are looked for under their usual names."""
        return [table for table, text in self.tables.items() if text is None]

    def guessed(self, found: Mapping[str, str]) -> list[str]:
        """Return `SourceFiles.guessed`, given the name under which each table was found."""
        tables = [table for table in (USER_ROWS, ITEM_ROWS) if table in found and table in self.unnamed]
        return [table for table in tables if found[table].lower() not in STANDARD_NAMES[table]]

    def path_of(self, table: str) -> Path:
        """Return a table's Parquet file, or the folder of its S3 objects."""
        return self.folder.path / (table if is_s3(self.origin) else f"{table}.parquet")

    def refresh(self, hashes: FileHashes) -> bool:
        """Bring the copy up to date, and return whether it changed. A failure is raised, as old rows would mislead."""
        with self.folder.lock():
            has_changed = self.update(hashes)
        remove_unused(self.raw_dir)
        return has_changed

    def update(self, hashes: FileHashes) -> bool:
        """Do as `refresh`, for a caller that holds the folder's lock."""
        update = pkgutil.resolve_name(f"pipeline.sources.snapshots.{'s3' if is_s3(self.origin) else 'database'}:update")
        self.folder.path.mkdir(parents=True, exist_ok=True)
        has_changed: bool = update(self, hashes)
        mark_used(self.folder.path)
        return has_changed


@dataclass(frozen=True)
class SnapshotTable:
    """Implements RawInput and SharedInput for one table of a snapshot."""

    snapshot: Snapshot
    table: str

    @property
    def lock_file(self) -> Path:
        """Return the lock that keeps the snapshot as it is while a stage reads it."""
        return self.snapshot.folder.lock_file

    def fingerprint(self, hashes: FileHashes) -> str | None:
        """Hash the table's copy, or return None if no snapshot has been taken."""
        record = self.snapshot.folder.record
        if not record.get("is_complete"):
            return None
        path = self.snapshot.path_of(self.table)
        content = OutsideTable(self.table, path).fingerprint(hashes) if path.exists() else None
        return hash_value([content, self.table in record["guessed"]])

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the path of the table's copy, which does not exist if the source has no such table."""
        snapshot = self.snapshot
        if not (snapshot.exists or snapshot.is_due):
            raise RecmillError(f"{snapshot.name} has not been read with these settings yet.\nRun without --offline.")
        if not snapshot.exists:
            snapshot.update(hashes)
        return snapshot.path_of(self.table)


@dataclass(frozen=True)
class SourceParts:
    """Divides a source into the tables that are copied first, and the rest.

    Attributes:
        copied: The input of each table that comes from a database or S3.
        path: The source's zip, folder, file or download, if it has one.
        table_paths: The tables that the recipe names, with "" for those that are copied.
        is_copied: Whether the source itself is a database or on S3.
    """

    copied: Mapping[str, SnapshotTable]
    path: str | Path | None
    table_paths: TablePaths
    is_copied: bool


def divide_source(
    release: str, path: str | Path | None, named: TablePaths, raw_dir: Path, offline: bool
) -> SourceParts:
    """Plan the snapshots of a source. No server is asked.

    Args:
        release: The recipe's source.name.
        path: Its source.path.
        named: The tables that it names.
        raw_dir: The data directory's raw folder.
        offline: Its download.offline.
    """
    is_database = is_postgresql(path) or (isinstance(path, Path) and is_sqlite_file(path))
    on_s3: dict[str, str | None] = {table: text for table, text in named.items() if is_s3(text)}
    rest = {table: text for table, text in named.items() if table not in on_s3}
    if not is_database:
        _refuse_queries(rest)
    in_source: dict[str, str | None] = {}
    if is_copied := is_database or is_s3(path):
        assert path
        if RELEASES[release].layouts[0] != OWN_TABLES:
            raise RecmillError(f"{release} reads its publisher's files, not {path}.\nUse the recipe custom.")
        rest = {table: _beside(path, text) for table, text in rest.items()}
        in_source = {table: text for table, text in rest.items() if text and not is_absolute_path(text)}
        in_source |= dict.fromkeys(table for table in _found_by_name(path, named) if table not in named)

    selections = {path: in_source, S3: on_s3} if is_database else {path if is_copied else S3: in_source | on_s3}
    copied = {
        table: SnapshotTable(Snapshot(origin or S3, tables, raw_dir, offline), table)
        for origin, tables in selections.items()
        for table in tables
    }
    return SourceParts(copied, None if is_copied else path, rest | dict.fromkeys(copied, ""), is_copied)


def _found_by_name(source: str | Path, named: TablePaths) -> tuple[str, ...]:
    """Return the tables that are looked for under their usual names, unless the recipe names them."""
    if INTERACTION_ROWS not in named:
        return INTERACTION_ROWS, ITEM_ROWS, USER_ROWS, TAG_ROWS, *HELD_OUT_ROWS
    # A server's other tables belong to an application, whose `users` nobody expects to be copied unasked.
    return () if is_postgresql(source) else (ITEM_ROWS, USER_ROWS, TAG_ROWS)


def _beside(source: str | Path, text: str) -> str:
    """Make the name of a file beside a SQLite file absolute, as it would be beside any single file."""
    is_file_name = isinstance(source, Path) and not is_query(text) and bool(Path(text).suffix)
    return str(file) if is_file_name and (file := Path(source).parent / text).is_file() else text


def _refuse_queries(named: TablePaths) -> None:
    for table, text in named.items():
        # A file may well be called "with returns.csv".
        if is_query(text) and re.search(r"\sfrom\s", text, re.IGNORECASE):
            raise RecmillError(
                f"source.{table} is a query, but the source is not a database.\n"
                "Give --source a SQLite file or a postgresql:// URL."
            )


def refresh_snapshots(inputs: Iterable[object], hashes: FileHashes) -> dict[str, str]:
    """Bring the snapshots among a job's inputs up to date, each once. Return "changed" or "unchanged" by origin."""
    answers: dict[str, str] = {}
    for snapshot in distinct_snapshots(inputs):
        if not snapshot.is_due:
            mark_used(snapshot.folder.path)
            continue
        has_changed, origin = snapshot.refresh(hashes), snapshot.name
        answers[origin] = "changed" if has_changed else answers.get(origin, "unchanged")
        log.info("%s: %s", origin, answers[origin])
    return answers


def list_names(names: Sequence[str], limit: int = 12) -> str:
    """List the first names of a database's or folder's tables, for a message."""
    return ", ".join([*names[:limit], *["…"] * (len(names) > limit)]) or "none"


def distinct_snapshots(inputs: Iterable[object]) -> list[Snapshot]:
    """Return the snapshots that some stages' inputs are tables of."""
    snapshots = (source.snapshot for source in inputs if isinstance(source, SnapshotTable))
    return list({snapshot.folder: snapshot for snapshot in snapshots}.values())
