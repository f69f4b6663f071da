"""Content hashes, remembered so that gigabytes are not read again on each run."""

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
    return hashlib.sha256(json.dumps(to_jsonable_python(value), sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class FileHashes:
    """The SHA-256 of files, each remembered for as long as its size, times and inode stay the same."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def of(self, path: Path) -> str:
        status = path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        memo = self._folder / hashlib.sha256(bytes(path.resolve())).hexdigest()
        with contextlib.suppress(OSError):
            remembered_stamp, _, digest = memo.read_text().partition("\n")
            if remembered_stamp == stamp:
                return digest
        settled = time.time_ns() - status.st_ctime_ns > SETTLE_NANOSECONDS
        digest = hash_file(path)
        if settled:
            # A store that is read-only still answers, only more slowly.
            with contextlib.suppress(OSError):
                write_atomically(memo, f"{stamp}\n{digest}")
        return digest
