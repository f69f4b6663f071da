"""What a store holds."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline.store.artifact import read_manifest
from pipeline.store.latest import LATEST
from pipeline.store.slot import Slot


def slots(root: Path) -> list[Slot]:
    """Every folder that stands where an artifact would."""
    stages = (folder for folder in root.glob("[!.]*") if folder.name != LATEST)
    return sorted(Slot.of(folder) for stage in stages for folder in stage.glob("*") if folder.is_dir())


def behind(root: Path, manifest: Mapping[str, Any] | None) -> Iterator[Slot]:
    """A model's dataset, and the stages of a dataset from the last to the first, whether they are there or not."""
    if manifest and "dataset_key" in manifest:
        yield (dataset := Slot(root, "dataset", manifest["dataset_key"]))
        manifest = read_manifest(dataset.folder)
    yield from (Slot(root, stage, key) for stage, key in reversed((manifest or {}).get("stages", {}).items()))


def files_in(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file()]
