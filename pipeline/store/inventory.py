"""List the artifacts in a store, and those that an artifact was built from."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.store.artifact import read_manifest
from pipeline.store.latest import LATEST
from pipeline.store.location import ArtifactLocation


def list_locations(root: Path) -> list[ArtifactLocation]:
    """Return the location of every STAGE/KEY folder, whether or not it holds a valid artifact."""
    stages = (folder for folder in root.glob("[!.]*") if folder.name != LATEST)
    return sorted(ArtifactLocation.of(folder) for stage in stages for folder in stage.glob("*") if folder.is_dir())


def upstream_locations(root: Path, manifest: Mapping[str, Any] | None) -> Iterator[ArtifactLocation]:
    """Yield the locations of the artifacts that this one was built from, last stage first, even if absent."""
    if not manifest:
        return
    for stage, key in reversed(manifest.get("stages", {}).items()):
        yield ArtifactLocation(root, stage, key)
    if "dataset_key" in manifest:
        yield (dataset := ArtifactLocation(root, "dataset", manifest["dataset_key"]))
        yield from upstream_locations(root, read_manifest(dataset.folder))


def files_in(path: Path) -> list[Path]:
    """Return all files under a folder, or the path itself if it is a file."""
    return [file for file in (path, *path.rglob("*")) if file.is_file()]
