"""What a store holds."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.store.artifact import read_manifest
from pipeline.store.latest import LATEST
from pipeline.store.location import ArtifactLocation


def list_locations(root: Path) -> list[ArtifactLocation]:
    """Every folder that stands where an artifact would."""
    stages = (folder for folder in root.glob("[!.]*") if folder.name != LATEST)
    return sorted(ArtifactLocation.of(folder) for stage in stages for folder in stage.glob("*") if folder.is_dir())


def upstream_locations(root: Path, manifest: Mapping[str, Any] | None) -> Iterator[ArtifactLocation]:
    """Yield where the artifacts that this one was made from belong, from the last to the first, even if absent."""
    if not manifest:
        return
    for stage, key in reversed(manifest.get("stages", {}).items()):
        yield ArtifactLocation(root, stage, key)
    if "dataset_key" in manifest:
        yield (dataset := ArtifactLocation(root, "dataset", manifest["dataset_key"]))
        yield from upstream_locations(root, read_manifest(dataset.folder))


def files_in(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]
