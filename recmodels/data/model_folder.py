"""The files of a model folder, and how the output of training and of evaluation is joined into one.

Importing this module does not import torch.
"""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recmodels.data.dataset_folder import ITEM_COLUMNS, read_manifest
from recmodels.errors import ModelError, check_format_version
from recmodels.registry import IMPORT_PATH
from recmodels.settings import EVALUATION_SETTINGS

# Version 2 added features.target_unit, which is 1 in a folder of version 1.
MODEL_FORMAT_VERSION = 2
DESCRIPTION, FEATURES, HISTORIES = "model.json", "features.npz", "histories.parquet"
METRICS, PREDICTIONS, TRAINING_LOG = "metrics.json", "predictions.parquet", "training.json"
USER_METRICS, WEIGHTS = "user_metrics.parquet", "weights.npz"
SALES = "item_sales.parquet"
# After any refit, the first subfolder holds the model of the training rows. After both refits, the second holds the
# model of the training and validation rows. Only evaluation reads them.
BEFORE_REFIT, TESTED = "before_refit", "tested"
# The parts of metrics.json that a command reports.
REPORTED = (
    "metrics",
    "breakdown",
    "popularity",
    "popularity_breakdown",
    "intervals",
    "against_popularity",
    "notes",
    "warnings",
)
# What model.json calls a torch module that was trained by recmill.fit.
CUSTOM_MODULE = "module"
# The key in a training log that says that the rows were streamed. Evaluation then samples the users too.
STREAMED = "streamed_from_disk"


def read_description(folder: Path) -> dict[str, Any]:
    """Return what model.json says, and refuse a newer format."""
    try:
        description: dict[str, Any] = json.loads((folder / DESCRIPTION).read_bytes())
        check_format_version(folder, description["format_version"], MODEL_FORMAT_VERSION)
        if missing := {"model", "settings", "seed", "features"} - description.keys():
            raise KeyError(min(missing))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise incomplete_folder(folder, error) from None
    return description


def has_learned_every_split(folder: Path) -> bool:
    """Tell whether a folder holds only a refitted model, as those of release 0.1.0 do."""
    return bool(read_description(folder)["settings"]["refit"]) and not (folder / BEFORE_REFIT).is_dir()


def measured_folders(folder: Path) -> tuple[Path, Path]:
    """Return the folder of the fit that the validation rows measure, and that of the fit that the test rows measure."""
    first = folder / BEFORE_REFIT
    if not first.is_dir():
        return folder, folder
    if not read_description(folder)["settings"]["refit"]:
        return first, folder
    return first, folder / TESTED if (folder / TESTED).is_dir() else first


def read_training_log(folder: Path) -> dict[str, Any]:
    """Return the log of the first fit, from the output of training or from a whole model folder."""
    return dict(read_json(folder / (TRAINING_LOG if (folder / TRAINING_LOG).exists() else METRICS))["training"])


def incomplete_folder(folder: Path, cause: Exception) -> ModelError:
    """Return the error for a model folder that cannot be read."""
    return ModelError(f"{folder} is not a whole model folder ({cause}).\nCopy or train it again.")


def require_trust(folder: Path, model: str, trust_code: bool) -> None:
    """Refuse to import code that a model folder names, unless the caller trusts the folder."""
    if (model == CUSTOM_MODULE or IMPORT_PATH.fullmatch(model)) and not trust_code:
        code = "a pickled torch module" if model == CUSTOM_MODULE else model
        raise ModelError(
            f"Loading {folder} would import and run {code}.\n"
            "If you trust the folder, add --trust-code, or trust_code=True in Python."
        )


def assemble_model_folder(
    trained: Path, evaluation: Path, out: Path, dataset: Path, settings: Mapping[str, Any]
) -> None:
    """Join the output of training and of evaluation into a model folder.

    Args:
        trained: The folder that training wrote.
        evaluation: The folder that evaluation wrote.
        out: An empty folder.
        dataset: The dataset that the model belongs to. Training itself depends only on the tables that it reads, so
            what only serving needs of it is added here.
        settings: The settings that evaluation ran with.
    """
    # Planning a run imports this module, and no table library.
    import pyarrow.parquet as pq

    from recmodels.data.events import count_sales, newest_learned_event

    rewritten = {trained / name for name in (DESCRIPTION, TRAINING_LOG, "manifest.json")}
    for file in trained.rglob("*"):
        if file.is_file() and file not in rewritten:
            _link_or_copy(file, out / file.relative_to(trained))
    for name in (PREDICTIONS, USER_METRICS):
        if (evaluation / name).exists():
            _link_or_copy(evaluation / name, out / name)
    if (dataset / ITEM_COLUMNS).exists():
        _link_or_copy(dataset / ITEM_COLUMNS, out / ITEM_COLUMNS)
    pq.write_table(count_sales(dataset), out / SALES, compression="zstd")
    description, logs = read_description(trained), read_json(trained / TRAINING_LOG)
    description["settings"] |= {name: settings[name] for name in EVALUATION_SETTINGS}
    description |= {"dataset_key": read_manifest(dataset)["key"], "newest_event": newest_learned_event(logs, dataset)}
    write_json(out / DESCRIPTION, description)
    write_json(out / METRICS, read_json(evaluation / METRICS) | logs)


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object."""
    return dict(json.loads(path.read_bytes()))


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object. It may hold numpy's and torch's values, as the log of a user's own model often does."""
    path.write_text(json.dumps(content, indent=2, allow_nan=False, default=_to_list) + "\n", encoding="utf-8")


def _to_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise ModelError(
            f"The training log holds a {type(value).__name__}, which cannot be written as JSON.\n"
            "Have fit return only numbers, text, lists and dicts."
        )
    return value.tolist()


def _link_or_copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        # Some network and FAT file systems have no hard links.
        shutil.copyfile(source, target)
