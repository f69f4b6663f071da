"""Check an artifact's files against its manifest before they are used."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import RecmillError
from pipeline.store.artifact import Artifact, matches_checksum, open_artifact
from pipeline.store.hashing import FileHashes
from pipeline.store.location import store_of


class DamagedStageError(RecmillError):
    """Reports that a build found an earlier stage damaged. The next lookup misses that stage, so it is built again."""


@dataclass(frozen=True)
class ArtifactInput:
    """Implements RawInput for a finished artifact that the plan cannot build, such as a dataset given as a folder.

    It has the fingerprint that a StageOutput would have, and raises if the artifact is damaged.

    Attributes:
        artifact: The artifact.
        file: One of its files, or "" for the whole folder.
        reads: The files that have to be intact, if the builder does not read all of them.
        known_fingerprint: A fingerprint to use in place of the artifact's own.
    """

    artifact: Artifact
    file: str = ""
    reads: Sequence[str] | None = None
    known_fingerprint: str | None = None

    def __repr__(self) -> str:
        return f"ArtifactInput({str(self.artifact.path / self.file)!r})"

    def fingerprint(self, hashes: FileHashes) -> str:
        """Return the hash of the file, or the fingerprint of the folder."""
        require_intact(self.artifact, hashes, self.reads)
        if self.file:
            return hashes.of(self.artifact.path / self.file)
        return self.known_fingerprint or self.artifact.fingerprint

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the path of the file or folder."""
        return self.artifact.path / self.file


def find_damaged_file(artifact: Artifact, hashes: FileHashes, names: Iterable[str] | None = None) -> Path | None:
    """Return the first file that differs from the manifest, or None. `names` limits which files are checked."""
    for name in artifact.manifest["files"] if names is None else names:
        try:
            # A dataset's manifest that was made by hand may have no hashes.
            if artifact.manifest["files"][name].get("sha256") in (None, hashes.of(artifact.path / name)):
                continue
        except PermissionError:
            raise
        except (OSError, KeyError):
            pass
        return artifact.path / name
    return None


def open_intact(folder: Path, hashes: FileHashes) -> Artifact | None:
    """Return the artifact in a store's `folder`, or None if it is absent or damaged."""
    artifact = open_artifact(folder)
    is_intact = artifact and matches_checksum(artifact.manifest) and not find_damaged_file(artifact, hashes)
    return artifact if is_intact else None


def require_intact(artifact: Artifact, hashes: FileHashes, names: Iterable[str] | None = None) -> None:
    """Raise RecmillError if one of the artifact's files is damaged. `names` limits which files are checked."""
    if file := find_damaged_file(artifact, hashes, names):
        raise damage_error(artifact, file)


def damage_error(artifact: Artifact, file: Path) -> RecmillError:
    """Return the error for a damaged file of an artifact that this run cannot build again."""
    remedy = "Copy the folder again, or make it again."
    if store_of(artifact.path):
        remedy = "Repeat the command that made it, or run recmill verify --repair."
    return RecmillError(f"{file} is damaged: it has changed since it was written.\n{remedy}")
