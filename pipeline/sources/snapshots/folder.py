"""Manage data/raw/snapshots, which holds every local copy of a database's, a bucket's or a DataFrame's rows."""

import logging
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.tables.archive import Part
from pipeline.store.artifact import format_record, read_record
from pipeline.store.atomic import write_atomically
from pipeline.store.locks import locked, locked_if_free

SNAPSHOTS = "snapshots"
# A run that takes a snapshot removes the others that have been unused for this long, such as those of edited queries.
RETENTION_DAYS = 14
_RECORD = ".snapshot.json"
# A folder whose name starts with this lasts only as long as the call that was given its DataFrames.
_TEMPORARY = "dataframes-"


@dataclass(frozen=True)
class SnapshotFolder:
    """Holds the last state of one source. It is only a cache, which the next run fills again.

    Its record has `origin`, which names the source; `names`, which gives each file or folder its name for messages;
    `guessed`, as in `SourceFiles`; and `is_complete`, which is false while the files are being replaced.
    """

    path: Path

    @property
    def record(self) -> dict[str, Any]:
        """Return the folder's record, which is empty if there is none."""
        return read_record(self.path / _RECORD) or {}

    @property
    def origin(self) -> str:
        """Return the source's name, which holds no secret."""
        return str(self.record.get("origin", "an unfinished snapshot"))

    @property
    def names(self) -> dict[Path, str]:
        """Return what messages call the folder, and each table's file or folder in it."""
        names = {self.path / member: name for member, name in self.record.get("names", {}).items()}
        return {self.path: self.origin, **names}

    @property
    def is_temporary(self) -> bool:
        """Return whether the folder is one for the DataFrames of a single call."""
        return self.path.parent.name == SNAPSHOTS and self.path.name.startswith(_TEMPORARY)

    @property
    def lock_file(self) -> Path:
        """Return the file that is locked while the folder is written, read or removed."""
        return self.path.parents[1] / ".locks" / SNAPSHOTS / self.path.name

    def lock(self) -> AbstractContextManager[None]:
        """Wait for the folder's lock and hold it."""
        return locked(self.lock_file, "snapshot")

    def write_record(self, **record: Any) -> None:
        """Replace the folder's record."""
        write_atomically(self.path / _RECORD, format_record(record))

    def remove(self) -> None:
        """Delete the folder, once no run is using it."""
        with self.lock():
            _delete(self.path)


def _delete(folder: Path) -> None:
    # The record goes first, so that what a kill leaves is never taken for a whole snapshot.
    (folder / _RECORD).unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)


def list_snapshots(raw_dir: Path) -> list[SnapshotFolder]:
    """Return all the snapshots of a data directory."""
    return [SnapshotFolder(path) for path in sorted((raw_dir / SNAPSHOTS).glob("*/"))]


def remove_unused(raw_dir: Path, days: float = RETENTION_DAYS, dry_run: bool = False) -> dict[Path, int]:
    """Remove the snapshots that no run has used for `days`, and the DataFrames of killed runs. Return their sizes."""
    removed = {}
    for folder in list_snapshots(raw_dir):
        with locked_if_free(folder.lock_file) as is_free:
            if not (is_free and folder.path.exists()):
                continue
            if folder.is_temporary or folder.path.stat().st_mtime < time.time() - days * 86_400:
                removed[folder.path] = sum(file.stat().st_size for file in folder.path.rglob("*") if file.is_file())
                if not dry_run:
                    _delete(folder.path)
    return removed


@contextmanager
def temporary_snapshot(raw_dir: Path) -> Iterator[SnapshotFolder]:
    """Yield a new folder, and remove it afterwards. It is in the data directory, so a cluster's workers can read it."""
    remove_unused(raw_dir)
    folder = SnapshotFolder(raw_dir / SNAPSHOTS / f"{_TEMPORARY}{uuid.uuid4().hex}")
    try:
        with folder.lock():
            folder.path.mkdir(parents=True)
            try:
                yield folder
            finally:
                _delete(folder.path)
    finally:
        folder.lock_file.unlink(missing_ok=True)


def snapshot_of(path: Path) -> SnapshotFolder | None:
    """Return the snapshot that a read stage's input is, or is a table of."""
    folders = (folder for folder in (path, path.parent) if folder.parent.name == SNAPSHOTS)
    return next((SnapshotFolder(folder) for folder in folders if (folder / _RECORD).exists()), None)


def part_name(part: Part) -> str:
    """Return what a file in a snapshot is a copy of, and for any other file its path within the source."""
    file = part.archive.path / part.member
    for path in (file, *file.parents):
        if (folder := snapshot_of(path)) and (name := folder.names.get(path)):
            return f"{name}{file.as_posix().removeprefix(path.as_posix())}"
    return part.member


@contextmanager
def naming_origins(paths: Iterable[Path]) -> Iterator[None]:
    """Have messages name the sources of the snapshots among `paths`, and not their files."""
    folders = {folder for path in paths if (folder := snapshot_of(path))}
    names = {path: name for folder in folders for path, name in folder.names.items()}
    with renaming(names) if names else nullcontext():
        yield


@contextmanager
def renaming(names: Mapping[Path, str]) -> Iterator[None]:
    """Put these names in the place of their paths, in what is logged and in a RecmillError."""
    by_text = {str(path): name for path, name in names.items()}
    pattern = re.compile("|".join(map(re.escape, sorted(by_text, key=len, reverse=True))))

    def rename(text: str) -> str:
        return pattern.sub(lambda match: by_text[match[0]], text)

    def rename_in_record(record: logging.LogRecord) -> bool:
        if pattern.search(message := record.getMessage()):
            record.msg, record.args = rename(message), None
        return True

    log.addFilter(rename_in_record)
    try:
        yield
    except RecmillError as error:
        error.args = (rename(str(error)),)
        raise
    finally:
        log.removeFilter(rename_in_record)
