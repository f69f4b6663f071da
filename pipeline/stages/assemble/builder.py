"""Collect the finished tables in one folder, with a manifest that records how they were made."""

import os
import shutil
from typing import Any

from pipeline.config.schema import INTERACTIONS, LABEL, SPLIT, TEST, TRAIN, VALID
from pipeline.config.task import predicts_lists
from pipeline.partitioned import count_by
from pipeline.sources.catalog import SYNTHETIC
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport

# The dataset's manifest copies these parts of the earlier stages' manifests.
_SECTIONS = (
    "read",
    "filter",
    "events",
    "positives",
    "imdb",
    "attributes",
    "split",
    "negatives",
    "oversample",
    "profiles",
    "word2vec",
    "bert",
    "item_texts",
    "audit",
)


def build(context: BuildContext, recipe: dict[str, Any], sources: dict[str, list[str]]) -> StageReport:
    """Assemble the dataset folder, and add its task and split sizes to the manifest."""
    interactions = tables.partitions(context, INTERACTIONS, SPLIT, LABEL)
    sizes = dict(count_by(interactions, SPLIT).rows())
    pair_task = "labels" if LABEL in interactions.columns else "ratings"
    return {
        "task": recipe["task"] if predicts_lists(recipe["task"]) else pair_task,
        "splits": {name: sizes.get(name, 0) for name in (TRAIN, VALID, TEST)},
        **collect_files(context, recipe, sources),
    }


def collect_files(context: BuildContext, recipe: dict[str, Any], sources: dict[str, list[str]]) -> StageReport:
    """Link every input into the output folder, and return the folder's manifest entries.

    Args:
        context: The stage's inputs and output folder.
        recipe: The recipe's portable settings.
        sources: For each earlier stage, the names of its inputs that are raw data.
    """
    for name, path in context.inputs.items():
        target = context.out / name
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(path, target)
        except OSError:
            # Some network and FAT file systems have no hard links.
            shutil.copyfile(path, target)

    manifests = {name: artifact.manifest for name, artifact in context.described.items()}
    row_counts = {}
    for manifest in manifests.values():
        row_counts.update(manifest["rows"])
    fingerprints = {}
    for stage, names in sources.items():
        fingerprints.update({name: manifests[stage]["inputs"][name] for name in names})
    context.rows.update({file: row_counts[file] for file in context.inputs})
    return {
        # The manifest's recipe already holds the settings.
        "settings": {},
        "synthetic": recipe["source"]["name"] == SYNTHETIC,
        "sources": fingerprints,
        **merge_reports(context, recipe),
        "stages": {name: manifest["key"] for name, manifest in manifests.items()},
    }


def merge_reports(context: BuildContext, recipe: dict[str, Any]) -> StageReport:
    """Merge the recipe and the reports of the earlier stages into one report."""
    manifests = {name: artifact.manifest for name, artifact in context.described.items()}
    report: StageReport = {"recipe": recipe, "dropped": {}}
    for name, manifest in manifests.items():
        if "dropped" in manifest:
            report["dropped"][name] = manifest["dropped"]
        if "encoders" in manifest:
            report["encoders"] = report.get("encoders", {}) | manifest["encoders"]
        report.update({section: manifest[section] for section in _SECTIONS if section in manifest})
    return report
