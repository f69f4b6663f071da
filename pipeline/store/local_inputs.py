"""Identify local files and folders from outside the store by their content."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.store.hashing import FileHashes, hash_value


@dataclass(frozen=True)
class LocalFile:
    """Implements RawInput for one local file."""

    path: Path

    def fingerprint(self, hashes: FileHashes) -> str:
        """Return the file's hash."""
        return hashes.of(self.path)

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the file's path."""
        return self.path


@dataclass(frozen=True)
class LocalFolder:
    """Implements RawInput for a local folder, of which only `files` are read."""

    path: Path
    files: Sequence[Path]

    def fingerprint(self, hashes: FileHashes) -> str:
        """Return a hash of the files' names and contents."""
        return hash_value({file.relative_to(self.path).as_posix().lower(): hashes.of(file) for file in self.files})

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the folder's path."""
        return self.path
