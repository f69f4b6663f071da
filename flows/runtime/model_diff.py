"""Comparing two models: their settings, their metrics, their data and their lists."""

import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from flows.runtime.references import ModelFolder, find_dataset_of
from pipeline.config.recipe_file import changed_settings, flatten
from pipeline.errors import RecmillError
from pipeline.inspection.diff import diff_datasets
from pipeline.progress import log
from recmodels.data.dataset_folder import USERS
from recmodels.data.model_folder import METRICS, read_json
from recmodels.data.serialization import load_recommender
from recmodels.data.tables import read_table
from recmodels.nn.device import choose_device
from recmodels.serving.filters import NO_FILTER
from recmodels.serving.model import ServingModel

# The lists are compared at this length, for a sample of at most this many users.
TOP, MAX_USERS = 10, 500


def diff_models(old: ModelFolder, new: ModelFolder, data_dir: Path) -> dict[str, Any]:
    """Return what differs between two models.

    Returns:
        What `diff_datasets` finds between their datasets, with the models' own settings added to `settings`. Under
        `metrics`, the old and new value of each. Under `lists`, how much their lists overlap.
    """
    found = _diff_data(old, new, data_dir)
    before, after = (dict(flatten(read_json(model.path / METRICS)["metrics"])) for model in (old, new))
    return found | {
        "settings": changed_settings(_settings(old), _settings(new)) | found["settings"],
        "metrics": {name: (before.get(name), after.get(name)) for name in before | after},
        "lists": _compare_lists(old, new),
    }


def _diff_data(old: ModelFolder, new: ModelFolder, data_dir: Path) -> dict[str, Any]:
    try:
        datasets = [find_dataset_of(model, data_dir) for model in (old, new)]
    except RecmillError as error:
        log.warning("Their data is not compared. %s", str(error).partition("\n")[0])
        return {"settings": {}, "sources": None, "files": None, "rows": None}
    return diff_datasets(*datasets)


def _settings(model: ModelFolder) -> dict[str, Any]:
    return {"model": model.name, "seed": model.description["seed"], "train": model.description["settings"]}


def _compare_lists(old: ModelFolder, new: ModelFolder) -> dict[str, Any]:
    """Compare the lists that each model serves by itself, for the users whom both know."""
    before, after = (set(read_table(model.path / USERS)["user_id"].to_pylist()) for model in (old, new))
    shared = sorted(before & after)
    users = random.Random(0).sample(shared, min(len(shared), MAX_USERS))
    pairs = list(zip(_lists(old, users), _lists(new, users), strict=True)) if users else []
    overlaps = [len({*one} & {*other}) / len(max(one, other, key=len)) if one or other else 1.0 for one, other in pairs]
    return {
        "top": TOP,
        "users": len(users),
        "shared_users": len(shared),
        "overlap": fmean(overlaps) if users else None,
        "identical": fmean(one == other for one, other in pairs) if users else None,
    }


def _lists(model: ModelFolder, users: list[str]) -> list[list[str]]:
    serving = ServingModel(load_recommender(model.path, choose_device("auto"), model.is_trusted), model.path)
    rows, lists = serving.recommend_many(users, TOP, NO_FILTER, bestsellers=False), defaultdict(list)
    for row in rows.to_pylist():
        lists[row["user_id"]].append(row["item_id"])
    return [lists[user] for user in users]
