"""A published folder and its manifest."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import RecmillError
from pipeline.store.hashing import hash_file

MANIFEST = "manifest.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Artifact:
    path: Path
    manifest: Mapping[str, Any]

    @property
    def key(self) -> str:
        return str(self.manifest["key"])

    def hash_of(self, file: str) -> str:
        return str(self.manifest["files"][file]["sha256"])


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """None if the folder has none that lists its files."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise RecmillError(
                f"{folder} has format version {manifest['format_version']}, and this recmill reads up to "
                f"{FORMAT_VERSION}.\nUpgrade recmill, or use another --data-dir."
            )
        is_listed = all(file.keys() >= {"bytes", "sha256"} for file in manifest["files"].values())
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return manifest if is_listed else None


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
    text = json.dumps(manifest, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
    return manifest
