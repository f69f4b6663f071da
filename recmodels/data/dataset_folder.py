"""Checking a dataset folder before anything heavy is imported."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Any

from recmodels.errors import ModelError, check_format_version
from recmodels.settings import Settings

MANIFEST = "manifest.json"
DATASET_FORMAT_VERSION = 1


def read_manifest(folder: Path, settings: Settings) -> dict[str, Any]:
    """The manifest, if the folder is in a format that we know and the model's tables are whole."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        check_format_version(folder, manifest["format_version"], DATASET_FORMAT_VERSION)
        sizes = {name: file["bytes"] for name, file in manifest["files"].items()}
        is_dataset = manifest["stage"] == "dataset"
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        is_dataset = False
    if not is_dataset:
        raise ModelError(
            f"{folder} is not a dataset folder: it has no dataset's {MANIFEST}.\n"
            "Give the path that recmill prepare prints."
        )
    for name in tables_read(settings, sizes):
        if name not in sizes:
            raise missing_table(name, str(folder))
        if not (folder / name).is_file() or (folder / name).stat().st_size != sizes[name]:
            raise ModelError(
                f"{folder / name} is missing or has the wrong size.\nCopy the dataset again, or prepare it again."
            )
    return manifest


def tables_read(settings: Settings, present: Container[str]) -> tuple[str, ...]:
    return (*settings.tables(), *(name for name in settings.optional_tables() if name in present))


def missing_table(name: str, dataset: str) -> ModelError:
    remedy = "Prepare it again."
    if name.startswith("embeddings/"):
        remedy = f"Prepare it with {name.split('/')[1]}.enabled=true, or choose another train.embedding."
    return ModelError(f"{dataset} has no {name}.\n{remedy}")
