"""Local inputs from outside the store, each identified by its content."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.store.hashing import FileHashes
from pipeline.store.hashing import hash_value


@dataclass(frozen=True)
class LocalFile:
    path: Path

    def fingerprint(self, hashes: FileHashes) -> str:
        return hashes.of(self.path)

    def fetch(self, hashes: FileHashes) -> Path:
        return self.path


@dataclass(frozen=True)
class LocalFolder:
    """A folder, of which only `files` are read."""

    path: Path
    files: Sequence[Path]

    def fingerprint(self, hashes: FileHashes) -> str:
        return hash_value({file.relative_to(self.path).as_posix().lower(): hashes.of(file) for file in self.files})

    def fetch(self, hashes: FileHashes) -> Path:
        return self.path
