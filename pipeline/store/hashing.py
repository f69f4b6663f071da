"""Hash values and files. The hashes of files are cached, so that gigabytes are not read again on each run."""

import contextlib
import hashlib
import json
import time
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from pipeline.store.atomic import atomic_replace

HASHES = ".hashes"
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
    """Caches the SHA-256 of each file, for as long as its size, times and inode stay the same.

    Args:
        folder: Where the hashes are saved. Nothing is saved unless its parent exists.
        rereads: Whether to read every file once, whatever was saved, and to correct the saved hash. A failing disk
            changes a file's content and none of its times, so only this notices it.
    """

    def __init__(self, folder: Path, rereads: bool = False) -> None:
        self._folder, self._rereads = folder, rereads
        self._reread: dict[tuple[Path, str], str] = {}

    def of(self, path: Path) -> str:
        """Return the file's SHA-256."""
        status = path.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        if (path, stamp) in self._reread:
            return self._reread[path, stamp]
        settled = time.time_ns() - status.st_ctime_ns > SETTLE_NANOSECONDS
        # Only a settled file's hash is ever saved, so a run need not look for those of the files that it just wrote.
        saved = self._saved(path, stamp) if settled else None
        if saved and not self._rereads:
            return saved
        digest = hash_file(path)
        if self._rereads:
            self._reread[path, stamp] = digest
        if settled and digest != saved and self._folder.parent.is_dir():
            # A read-only store still works, although it has to hash the file every time.
            with contextlib.suppress(OSError), atomic_replace(self._cache_file(path), flush=False) as temporary:
                temporary.write_bytes(f"{stamp}\n{digest}".encode())
        return digest

    def trusting(self) -> "FileHashes":
        """Return these hashes without `rereads`, for files that a builder hashes itself if it has to read them."""
        return FileHashes(self._folder)

    def forget(self, path: Path) -> None:
        """Delete the saved hash of a file."""
        self._cache_file(path).unlink(missing_ok=True)

    def _saved(self, path: Path, stamp: str) -> str | None:
        try:
            saved_stamp, _, digest = self._cache_file(path).read_bytes().decode().partition("\n")
        except (OSError, UnicodeError):
            return None
        return digest if saved_stamp == stamp else None

    def _cache_file(self, path: Path) -> Path:
        return self._folder / hashlib.sha256(bytes(path.resolve())).hexdigest()
