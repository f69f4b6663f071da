"""Inputs from outside the store, each identified by its content."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.recipe import Download
from pipeline.sources.catalog import Remote
from pipeline.store.hashing import FileHashes, hash_value
from pipeline.store.locks import locked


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
        return hash_value({file.name.lower(): hashes.of(file) for file in self.files})

    def fetch(self, hashes: FileHashes) -> Path:
        return self.path


@dataclass(frozen=True)
class RemoteFile:
    """A file in data/raw, whether downloaded or placed there by hand."""

    remote: Remote
    raw_dir: Path
    settings: Download

    @property
    def path(self) -> Path:
        return self.raw_dir / self.remote.file

    def fingerprint(self, hashes: FileHashes) -> str | None:
        if not self.path.exists():
            return None
        found = hashes.of(self.path)
        if self.remote.sha256 and found != self.remote.sha256:
            raise RecmillError(
                f"{self.path} is cut short or is not the publisher's file: its SHA-256 is {found}, not "
                f"{self.remote.sha256}.\nDelete it to download it again, or use it as it is with "
                f"{self.remote.alternative}."
            )
        return found

    def fetch(self, hashes: FileHashes) -> Path:
        if self.path.exists():
            return self.path
        from pipeline.sources.download import DownloadError, download

        mirror = self.settings.mirror
        url = f"{mirror.rstrip('/')}/{self.remote.file}" if mirror else self.remote.url
        with locked(self.raw_dir / ".locks" / self.path.name, self.path.name):
            try:
                if not self.path.exists():
                    download(url, self.path, self.remote.sha256, self.settings.proxy, self.settings.ca_bundle)
            except DownloadError as error:
                raise RecmillError(
                    f"Could not download {self.path.name}{' from the mirror' if mirror else ''}: "
                    f"{error}.\nRun again, or save the file from {self.remote.url} as {self.path}, or give your "
                    f"own copy with {self.remote.alternative}."
                ) from None
        return self.path
