"""Cache what was read from each part of a partitioned table, so that a later run reads only the new parts.

An entry is a folder with one Arrow file, which is immutable, written atomically and named by its SHA-256. So no run
needs a lock, `verify` checks the file, and `gc` removes the folder once no build has used it for a while.
"""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from pipeline.progress import log
from pipeline.sources.tables.archive import Part
from pipeline.store.atomic import atomic_replace
from pipeline.store.hashing import FileHashes, hash_file, hash_value
from pipeline.store.location import mark_used

# Raise it when the layout of an entry changes. It is part of the key, so other versions' entries are never opened.
VERSION = 1
_RECORD_KEY = b"record"

# Rows, of which there may be none, and a record of JSON values.
Entry = tuple[pl.DataFrame, Any]


class PartCache:
    """Looks up and stores the results of reading a part, by the part's content.

    Args:
        folder: The read stage's cache.
        settings_key: A hash of the stage's version and of all its settings that can shape how a part is read.
        hashes: The store's hashes of files.

    Attributes:
        used: The names of the entries that were found or stored.
        parts_read: The parts that had to be opened, because an entry was missing.
    """

    def __init__(self, folder: Path, settings_key: str, hashes: FileHashes) -> None:
        self._folder, self._settings_key, self._hashes = folder, settings_key, hashes
        self.used: set[str] = set()
        self.parts_read: set[Part] = set()

    def get(self, part: Part, request: Any, read: Callable[[], Entry]) -> Entry:
        """Return what `read` gives for this part, and call it only if that is not cached.

        Args:
            part: A file in a folder. A member of a zip is always read, since it has no hash of its own.
            request: JSON values that say what `read` does, beyond what the stage's settings say.
            read: Reads the part.
        """
        path = part.archive.path / part.member
        if not path.is_file():
            self.parts_read.add(part)
            return read()
        digest = self._hashes.of(path)
        # The member's name gives the format and the partition's columns.
        name = hash_value([VERSION, pl.__version__, self._settings_key, digest, part.member, request])[:32]
        self.used.add(name)
        if entry := _load(self._folder / name):
            return entry
        self.parts_read.add(part)
        entry = read()
        if hash_file(path) == digest:
            _save(self._folder / name, entry)
        else:
            # The file is still being written, or a disk has changed it. The store hashes it again, and stops the run.
            self._hashes.forget(path)
        return entry


def _load(folder: Path) -> Entry | None:
    mark_used(folder)
    for file in folder.glob("*.arrow"):
        try:
            content = file.read_bytes()
        except OSError:
            # gc may just have removed it.
            continue
        if hashlib.sha256(content).hexdigest() == file.stem:
            table = pa.ipc.open_file(content).read_all()
            return pl.DataFrame(table), json.loads(table.schema.metadata[_RECORD_KEY])
        log.warning("%s has changed since it was written, so its part is read again.", file)
        file.unlink(missing_ok=True)
    return None


def _save(folder: Path, entry: Entry) -> None:
    rows, record = entry
    table = rows.rechunk().to_arrow().replace_schema_metadata({_RECORD_KEY: json.dumps(record)})
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_file(buffer, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    content = buffer.getvalue()
    with atomic_replace(folder / f"{hashlib.sha256(content).hexdigest()}.arrow", flush=False) as temporary:
        temporary.write_bytes(content)
