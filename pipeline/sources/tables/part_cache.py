"""Cache what was read from each part of a partitioned table, so that a later run reads only the new parts.

An entry is a folder with one Arrow file. `gc` removes it once no remaining artifact was built from it.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.cache_files import load_tables, save_table
from pipeline.sources.tables.archive import Part
from pipeline.store.hashing import FileHashes, hash_file, hash_value
from pipeline.store.location import mark_used

# Raise it when the layout of an entry changes. It is part of the key, so other versions' entries are never opened.
VERSION = 1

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
    """

    def __init__(self, folder: Path, settings_key: str, hashes: FileHashes) -> None:
        self._folder, self._settings_key, self._hashes = folder, settings_key, hashes
        self.used: set[str] = set()

    def get(self, part: Part, request: Any, read: Callable[[], Entry]) -> Entry:
        """Return what `read` gives for this part, and call it only if that is not cached.

        Args:
            part: A file in a folder. A member of a zip is always read, since it has no hash of its own.
            request: JSON values that say what `read` does, beyond what the stage's settings say.
            read: Reads the part.
        """
        path = part.archive.path / part.member
        if not path.is_file():
            return read()
        digest = self._hashes.of(path)
        # The member's name gives the format and the partition's columns.
        name = hash_value([VERSION, pl.__version__, self._settings_key, digest, part.member, part.sheet, request])[:32]
        self.used.add(name)
        mark_used(self._folder / name)
        for table, record in load_tables(self._folder / name):
            return pl.DataFrame(table), record
        rows, record = read()
        if hash_file(path) == digest:
            save_table(self._folder / name, rows.rechunk().to_arrow(), record)
        else:
            # The file is still being written, or a disk has changed it. The store hashes it again, and stops the run.
            self._hashes.forget(path)
        return rows, record
