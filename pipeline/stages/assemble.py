"""The dataset stage: the finished tables in one folder, under a manifest that tells how they were made."""

import os
import shutil
from typing import Any

from pipeline.config.schema import INTERACTIONS, LABEL, SPLIT, TEST, TRAIN, VALID
from pipeline.sources.catalog import SYNTHETIC
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport

# Parts of the earlier stages' manifests that the dataset's repeats.
_SECTIONS = ("read", "imdb", "attributes", "split", "negatives", "oversample", "profiles", "word2vec", "bert", "audit")


def build(context: BuildContext, recipe: dict[str, Any], sources: dict[str, list[str]]) -> StageReport:
    interactions = tables.read(context, INTERACTIONS, SPLIT, LABEL)
    return {
        "task": "labels" if LABEL in interactions.columns else "ratings",
        "splits": {name: int((interactions[SPLIT] == name).sum()) for name in (TRAIN, VALID, TEST)},
        **gather(context, recipe, sources),
    }


def gather(context: BuildContext, recipe: dict[str, Any], sources: dict[str, list[str]]) -> StageReport:
    """`sources` names, by stage, the inputs that came from outside."""
    for name, path in context.inputs.items():
        target = context.out / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, target)
        except OSError:
            # Some network and FAT file systems have no hard links.
            shutil.copyfile(path, target)

    manifests = {name: artifact.manifest for name, artifact in context.described.items()}
    row_counts = {file: rows for manifest in manifests.values() for file, rows in manifest["rows"].items()}
    context.rows.update({file: row_counts[file] for file in context.inputs})
    return {
        # The recipe holds them.
        "settings": {},
        "synthetic": recipe["source"]["name"] == SYNTHETIC,
        "sources": {name: manifests[stage]["inputs"][name] for stage, names in sources.items() for name in names},
        **account_of(context, recipe),
        "stages": {name: manifest["key"] for name, manifest in manifests.items()},
    }


def account_of(context: BuildContext, recipe: dict[str, Any]) -> StageReport:
    """What the stages so far say that they did."""
    manifests = {name: artifact.manifest for name, artifact in context.described.items()}
    return {
        "recipe": recipe,
        "dropped": {name: manifest["dropped"] for name, manifest in manifests.items() if "dropped" in manifest},
        **{part: manifest[part] for manifest in manifests.values() for part in _SECTIONS if part in manifest},
    }
