"""Read and write an artifact's manifest, and the store's other JSON records."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from pipeline.errors import RecmillError
from pipeline.store.hashing import hash_file, hash_value

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
# This entry of a manifest holds the hash of all the others.
CHECKSUM = "checksum"


@dataclass(frozen=True)
class Artifact:
    """Represents a published folder, with its manifest."""

    path: Path
    manifest: Mapping[str, Any]

    @property
    def key(self) -> str:
        """Return the key under which it is stored."""
        return str(self.manifest["key"])

    @property
    def fingerprint(self) -> str:
        """Return a hash of the key and the files, since a rebuild under the same key may differ by rounding."""
        return hash_value([self.key, self.manifest["files"]])

    def hash_of(self, file: str) -> str:
        """Return the SHA-256 that the manifest records for one of its files."""
        return str(self.manifest["files"][file]["sha256"])


def parse_record(content: bytes, file_name: object) -> dict[str, Any] | None:
    """Parse one of the store's JSON files. Return None if it is corrupt, and raise if its format is too new."""
    try:
        record: dict[str, Any] = json.loads(content)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise RecmillError(
            f"{file_name} has format version {record['format_version']}, and this recmill reads up to "
            f"{FORMAT_VERSION}.\nUpgrade recmill, or use another --data-dir."
        )
    return record


def read_record(file: Path) -> dict[str, Any] | None:
    """Read one of the store's JSON files, or return None if it is absent or corrupt."""
    try:
        return parse_record(file.read_bytes(), file)
    except (FileNotFoundError, NotADirectoryError):
        return None


def format_record(content: Mapping[str, Any]) -> str:
    """Format a record as JSON, with the current format version."""
    record = {"format_version": FORMAT_VERSION, **content}
    return json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def has_valid_file_list(manifest: Mapping[str, Any] | None) -> bool:
    """Return whether the manifest lists files with sizes and hashes, all inside the artifact's folder."""
    try:
        return manifest is not None and all(
            file.keys() >= {"bytes", "sha256"} and _stays_inside(name) for name, file in manifest["files"].items()
        )
    except (KeyError, AttributeError):
        return False


def _stays_inside(name: str) -> bool:
    # Windows also separates at a backslash, and starts again from a drive's letter.
    return {"", ".", ".."}.isdisjoint(name.replace("\\", "/").split("/")) and not PurePath(name).drive


def matches_checksum(manifest: Mapping[str, Any]) -> bool:
    """Return whether a manifest is as it was written. Those of release 0.1.0 have no checksum, and pass."""
    return CHECKSUM not in manifest or manifest[CHECKSUM] == _checksum(manifest)


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """Return the folder's manifest, or None if it is absent or invalid."""
    manifest = read_record(folder / MANIFEST)
    return manifest if has_valid_file_list(manifest) else None


def open_artifact(folder: Path) -> Artifact | None:
    """Return the artifact in `folder`, or None if it is absent or any file is missing or has the wrong size."""
    if not (manifest := read_manifest(folder)):
        return None
    sizes = {folder / name: file["bytes"] for name, file in manifest["files"].items()}
    is_complete = all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())
    return Artifact(folder, manifest) if is_complete else None


def write_manifest(folder: Path, description: Mapping[str, Any]) -> dict[str, Any]:
    """Write and return the folder's manifest, which is `description` plus each file's size and hash."""
    files = {
        path.relative_to(folder).as_posix(): {"bytes": path.stat().st_size, "sha256": hash_file(path)}
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    manifest = {"format_version": FORMAT_VERSION, **description, "files": files}
    manifest[CHECKSUM] = _checksum(manifest)
    (folder / MANIFEST).write_text(format_record(manifest), encoding="utf-8")
    return manifest


def _checksum(manifest: Mapping[str, Any]) -> str:
    entries = {name: value for name, value in manifest.items() if name != CHECKSUM}
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()
