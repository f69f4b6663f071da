"""Cache what was read from each part of a partitioned table, so that a later run reads only the new parts.

An entry is a folder with one Arrow file, and a large part has one entry for each chunk.
`gc` removes an entry once no remaining artifact was built from it.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from pipeline.cache_files import load_tables, save_table
from pipeline.partitioned import Workspace
from pipeline.sorting import to_arrow
from pipeline.sources.tables.archive import Part
from pipeline.sources.tables.chunks import ChunkedTable, concat_tables
from pipeline.store.hashing import FileHashes, hash_file, hash_value
from pipeline.store.location import mark_used

# Raise it when the layout of an entry changes. It is part of the key, so other versions' entries are never opened.
VERSION = 2

# Rows, of which there may be none, and a record of JSON values.
Entry = tuple[ChunkedTable, Any]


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

    def get(self, part: Part, request: Any, read: Callable[[], Entry], workspace: Workspace) -> Entry:
        """Return what `read` gives for this part, and call it only if that is not cached.

        Args:
            part: A file in a folder. A member of a zip is always read, since it has no hash of its own.
            request: JSON values that say what `read` does, beyond what the stage's settings say.
            read: Reads the part.
            workspace: Where the rows of a large part are spilled.
        """
        path = part.archive.path / part.member
        if not path.is_file():
            return read()
        digest = self._hashes.of(path)
        # The member's name gives the format and the partition's columns.
        key = hash_value([VERSION, pl.__version__, self._settings_key, digest, part.member, part.sheet, request])
        if found := self._load(key, workspace):
            return found
        rows, record = read()
        if hash_file(path) == digest:
            first_row = 0
            for chunk in rows.partitions():
                save_table(self._entry(key, first_row), to_arrow(chunk), [rows.height, record])
                first_row += chunk.height
        else:
            # The file is still being written, or a disk has changed it. The store hashes it again, and stops the run.
            self._hashes.forget(path)
        return rows, record

    def _load(self, key: str, workspace: Workspace) -> Entry | None:
        """Return a part's rows and record, or None if any of its entries is absent or damaged."""
        height, record = None, None

        def chunks() -> Iterator[pl.DataFrame]:
            nonlocal height, record
            first_row = 0
            while first_row != height and (found := next(load_tables(self._entry(key, first_row)), None)):
                table, (height, record) = found
                first_row += table.num_rows
                yield pl.DataFrame(table)

        rows = concat_tables(chunks(), workspace)
        return (rows, record) if rows.height == height else None

    def _entry(self, key: str, first_row: int) -> Path:
        """Return the folder of the chunk that starts at this row of a part, and count it as used."""
        name = hash_value([key, first_row])[:32]
        self.used.add(name)
        mark_used(self._folder / name)
        return self._folder / name
