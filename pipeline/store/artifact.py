"""A published folder and its manifest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import RecmillError
from pipeline.store.hashing import hash_file
from pipeline.store.hashing import hash_value

MANIFEST = "manifest.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Artifact:
    path: Path
    manifest: Mapping[str, Any]

    @property
    def key(self) -> str:
        return str(self.manifest["key"])

    @property
    def fingerprint(self) -> str:
        """A hash of the key and the files, since a rebuild under the same key may differ by rounding."""
        return hash_value([self.key, self.manifest["files"]])

    def hash_of(self, file: str) -> str:
        return str(self.manifest["files"][file]["sha256"])


def parse_record(content: bytes, place: object) -> dict[str, Any] | None:
    """A manifest, or another of the store's JSON files. None if it is damaged."""
    try:
        record: dict[str, Any] = json.loads(content)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        return None
    if is_newer:
        raise RecmillError(
            f"{place} has format version {record['format_version']}, and this recmill reads up to "
            f"{FORMAT_VERSION}.\nUpgrade recmill, or use another --data-dir."
        )
    return record


def read_record(file: Path) -> dict[str, Any] | None:
    try:
        return parse_record(file.read_bytes(), file)
    except (FileNotFoundError, NotADirectoryError):
        return None


def record_text(content: Mapping[str, Any]) -> str:
    record = {"format_version": FORMAT_VERSION, **content}
    return json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False) + "\n"


def lists_its_files(manifest: Mapping[str, Any] | None) -> bool:
    """All of them inside its own folder."""
    try:
        return manifest is not None and all(
            file.keys() >= {"bytes", "sha256"} and {"", ".", ".."}.isdisjoint(name.split("/"))
            for name, file in manifest["files"].items()
        )
    except (KeyError, AttributeError):
        return False


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None if the folder has none that lists its files."""
    manifest = read_record(folder / MANIFEST)
    return manifest if lists_its_files(manifest) else None


def open_artifact(folder: Path) -> Artifact | None:
    """The artifact in `folder`, or None if it is absent or a file of it is missing or has the wrong size."""
    if not (manifest := read_manifest(folder)):
        return None
    sizes = {folder / name: file["bytes"] for name, file in manifest["files"].items()}
    is_whole = all(path.is_file() and path.stat().st_size == size for path, size in sizes.items())
    return Artifact(folder, manifest) if is_whole else None


def write_manifest(folder: Path, description: Mapping[str, Any]) -> dict[str, Any]:
    files = {
        path.relative_to(folder).as_posix(): {"bytes": path.stat().st_size, "sha256": hash_file(path)}
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    manifest = {"format_version": FORMAT_VERSION, **description, "files": files}
    (folder / MANIFEST).write_text(record_text(manifest), encoding="utf-8")
    return manifest
