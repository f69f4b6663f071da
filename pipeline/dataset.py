"""The dataset stage: the finished tables in one folder, under a manifest that tells how they were made."""

import os
import shutil
from typing import Any

from pipeline import tables
from pipeline.schema import INTERACTIONS, LABEL, SPLIT, TEST, TRAIN, VALID
from pipeline.sources.catalog import SYNTHETIC
from pipeline.store.stage import Job, Report

# Parts of the earlier stages' manifests that the dataset's repeats.
_SECTIONS = ("read", "imdb", "attributes", "split", "negatives", "oversample", "profiles", "word2vec", "bert", "audit")


def build(job: Job, recipe: dict[str, Any], sources: dict[str, list[str]]) -> Report:
    interactions = tables.read(job, INTERACTIONS, SPLIT, LABEL)
    return {
        "task": "labels" if LABEL in interactions.columns else "ratings",
        "splits": {name: int((interactions[SPLIT] == name).sum()) for name in (TRAIN, VALID, TEST)},
        **gather(job, recipe, sources),
    }


def gather(job: Job, recipe: dict[str, Any], sources: dict[str, list[str]]) -> Report:
    """`sources` names, by stage, the inputs that came from outside."""
    for name, path in job.inputs.items():
        target = job.out / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, target)
        except OSError:
            # Some network and FAT file systems have no hard links.
            shutil.copyfile(path, target)

    manifests = {name: artifact.manifest for name, artifact in job.described.items()}
    row_counts = {file: rows for manifest in manifests.values() for file, rows in manifest["rows"].items()}
    job.rows.update({file: row_counts[file] for file in job.inputs})
    return {
        # The recipe holds them.
        "settings": {},
        "synthetic": recipe["source"]["name"] == SYNTHETIC,
        "sources": {name: manifests[stage]["inputs"][name] for stage, names in sources.items() for name in names},
        **account_of(job, recipe),
        "stages": {name: manifest["key"] for name, manifest in manifests.items()},
    }


def account_of(job: Job, recipe: dict[str, Any]) -> Report:
    """What the stages so far say that they did."""
    manifests = {name: artifact.manifest for name, artifact in job.described.items()}
    return {
        "recipe": recipe,
        "dropped": {name: manifest["dropped"] for name, manifest in manifests.items() if "dropped" in manifest},
        **{part: manifest[part] for manifest in manifests.values() for part in _SECTIONS if part in manifest},
    }
