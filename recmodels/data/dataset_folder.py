"""The files of a dataset folder, and the checks on it that need no heavy library."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from recmodels.errors import ModelError, check_format_version

DATASET_FORMAT_VERSION = 1
MANIFEST = "manifest.json"
INTERACTIONS, USERS, ITEMS, SEEN = "interactions.parquet", "users.parquet", "items.parquet", "seen.parquet"
USER_ATTRIBUTES, ITEM_ATTRIBUTES = "user_attributes.parquet", "item_attributes.parquet"
PROFILE_TAGS, TAGS = "profile_tags.parquet", "tags.parquet"
# The source's table of items with all its columns, by id. No model learns from it: it is for filtering lists.
ITEM_COLUMNS = "item_columns.parquet"
# The TF-IDF weight of each term of each item's text, from before the SVD.
ITEM_TERMS = "embeddings/tfidf/item_terms.parquet"
# By default, a dataset with more interactions than this is streamed. These would take about 5 GB in memory.
STREAM_ABOVE = 50_000_000


def item_vectors_file(encoder: str) -> str:
    """Return the file of an encoder's item vectors. For "*", it is a pattern that matches those of every encoder."""
    return f"embeddings/{encoder}/{ITEMS}"


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the manifest of a dataset folder, and refuse any other folder or a newer format."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        check_format_version(folder, manifest["format_version"], DATASET_FORMAT_VERSION)
        is_dataset = manifest["stage"] == "dataset" and all("bytes" in file for file in manifest["files"].values())
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError):
        is_dataset = False
    if not is_dataset:
        raise ModelError(
            f"{folder} is not a dataset folder: it has no dataset's {MANIFEST}.\n"
            "Give the path that recmill prepare prints."
        )
    return manifest


def has_leaking_negatives(manifest: Mapping[str, Any]) -> bool:
    """Tell whether a dataset's training negatives avoid its held-out positives, as all did in release 0.1.0."""
    negatives = manifest.get("negatives", {})
    return bool(negatives.get("drawn") and negatives.get("avoid_held_out", True))


def split_kind(manifest: Mapping[str, Any]) -> str | None:
    """Return the kind of a dataset's split, with "auto" resolved. A hand-made manifest may not say."""
    kind: str | None = (manifest.get("split") or manifest["recipe"].get("split", {})).get("kind")
    return kind


def tables_to_read(required: Iterable[str], optional: Iterable[str], present: Collection[str]) -> list[str]:
    """Return the required files, and the present ones that match an optional name, which may hold a wildcard."""
    matching = (name for pattern in optional for name in sorted(present) if fnmatchcase(name, pattern))
    return list(dict.fromkeys([*required, *matching]))


def require_tables(tables: Iterable[str], present: Collection[str], dataset: str) -> None:
    """Refuse a dataset that lacks one of the tables. `dataset` is what the message calls it."""
    for name in tables:
        if name in present:
            continue
        remedy = "Prepare it again."
        if name.startswith("embeddings/"):
            encoder = name.split("/")[1]
            setting = "own_vectors.path" if encoder == "own" else f"{encoder}.enabled=true"
            remedy = f"Prepare it with {setting}, or name another in train.embedding or train.vectors."
        raise ModelError(f"{dataset} has no {name}.\n{remedy}")


def check_tables(folder: Path, manifest: dict[str, Any], tables: Collection[str]) -> None:
    """Refuse a dataset folder in which one of the tables is missing or has the wrong size."""
    require_tables(tables, manifest["files"], str(folder))
    for name in tables:
        if not (folder / name).is_file() or (folder / name).stat().st_size != manifest["files"][name]["bytes"]:
            raise ModelError(
                f"{folder / name} is missing or has the wrong size.\nCopy the dataset again, or prepare it again."
            )


def check_hashes(folder: Path, manifest: dict[str, Any], tables: Iterable[str]) -> None:
    """Read the tables in full, and refuse one that differs from its hash. A hand-made manifest may have no hashes."""
    for name in tables:
        if expected := manifest["files"][name].get("sha256"):
            with (folder / name).open("rb") as stream:
                if hashlib.file_digest(stream, "sha256").hexdigest() != expected:
                    raise ModelError(
                        f"{folder / name} is damaged: it has changed since it was written.\n"
                        "Copy the dataset again, or prepare it again."
                    )
