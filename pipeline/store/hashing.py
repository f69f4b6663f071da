"""Hash values and files. The hashes of files are cached, so that gigabytes are not read again on each run."""

import contextlib
import hashlib
import json
import time
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from pipeline.store.atomic import write_atomically

# A file changed this recently could change again within one tick of the file system's clock, unnoticed.
SETTLE_NANOSECONDS = 2_000_000_000


def hash_value(value: Any) -> str:
    """Return the SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(json.dumps(to_jsonable_python(value), sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class FileHashes:
    """Caches the SHA-256 of each file in `folder`, for as long as its size, times and inode stay the same."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, path: Path) -> str:
        """Return the file's SHA-256, reading the file only if no cached hash is valid."""
        status = path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        cache_file = self._folder / hashlib.sha256(bytes(path.resolve())).hexdigest()
        with contextlib.suppress(OSError):
            cached_stamp, _, digest = cache_file.read_text().partition("\n")
            if cached_stamp == stamp:
                return digest
        settled = time.time_ns() - status.st_ctime_ns > SETTLE_NANOSECONDS
        digest = hash_file(path)
        if settled:
            # A read-only store still works, although it has to hash the file every time.
            with contextlib.suppress(OSError):
                write_atomically(cache_file, f"{stamp}\n{digest}")
        return digest
