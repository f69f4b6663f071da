"""Saving and loading a recommender. Nothing of a built-in model is pickled, so loading one runs no code from it."""

import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEM_COLUMNS, ITEMS, MANIFEST, SEEN, USERS
from recmodels.data.histories import UNKNOWN_USER, Histories
from recmodels.data.model_folder import (
    BEFORE_REFIT,
    CUSTOM_MODULE,
    DESCRIPTION,
    FEATURES,
    HISTORIES,
    METRICS,
    MODEL_FORMAT_VERSION,
    PREDICTIONS,
    SALES,
    TESTED,
    TRAINING_LOG,
    USER_METRICS,
    incomplete_folder,
    read_description,
    require_trust,
    write_json,
)
from recmodels.data.tables import column_tensor, read_table
from recmodels.errors import ModelError
from recmodels.recommender import Recommender
from recmodels.registry import MODELS, find_class, settings_for
from recmodels.tasks import find_task

_RESERVED = {DESCRIPTION, FEATURES, HISTORIES, METRICS, PREDICTIONS, USER_METRICS, TRAINING_LOG, BEFORE_REFIT, TESTED}
_RESERVED |= {MANIFEST, USERS, ITEMS, SEEN, ITEM_COLUMNS, SALES}
_UNREADABLE = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)


def save_recommender(folder: Path, recommender: Recommender, model: str, seed: int) -> None:
    """Write a recommender, its features and its description into an empty folder."""
    recommender.save(folder)
    if clashes := sorted(file.name for file in folder.iterdir() if file.name in _RESERVED):
        raise ModelError(f"{model} saved a file called {clashes[0]}, which recmill writes itself.\nRename that file.")
    features: dict[str, Any] = vars(recommender.features) | {"task": recommender.task.name}
    save_tensors(folder / FEATURES, features.pop("tensors"))
    description = {"model": model, "settings": asdict(recommender.settings), "features": features, "seed": seed}
    write_json(folder / DESCRIPTION, {"format_version": MODEL_FORMAT_VERSION, **description})


def load_recommender(
    folder: Path, device: torch.device, trust_code: bool = False, module: torch.nn.Module | None = None
) -> Recommender:
    """Load the recommender of a model folder.

    Args:
        folder: The model folder.
        device: Where it will score.
        trust_code: Whether to import a class that the folder names, or to unpickle a module that it holds.
        module: For a folder from `recmill.fit`, a module to load the weights into. It needs no trust.
    """
    description = read_description(folder)
    model = description["model"]
    if module is None:
        require_trust(folder, model, trust_code)
    elif model != CUSTOM_MODULE:
        raise ModelError(f"{folder} holds {model}, and not a module from recmill.fit.\nLeave out the argument module.")
    try:
        task = description["features"]["task"]
        saved = description["features"] | {"task": find_task(task)}
        features = Features(**saved, tensors=load_tensors(folder / FEATURES))
        recommender: Recommender
        if model == CUSTOM_MODULE:
            # That module imports this one.
            from recmodels.models.custom_module import CustomModule, unpickle_module

            settings = CustomModule.settings_class(**description["settings"])
            recommender = CustomModule(features, settings, unpickle_module(folder) if module is None else module)
        else:
            model_class = find_class(model, task)
            values = model_class.settings_class.legacy_values() | description["settings"]
            recommender = model_class(features, settings_for(model, values, task=task))
        recommender.load(folder, device)
    except _UNREADABLE as error:
        raise incomplete_folder(folder, error) from None
    if model not in MODELS and recommender.scores_unknown_users:
        recommender._looks_up_users = _mistakes_visitors_for_last_user(recommender)
    return recommender


def _mistakes_visitors_for_last_user(recommender: Recommender) -> bool:
    """Tell whether a user's own `score_items` indexes a table by user, where a visitor's -1 means the last row."""

    def scores_of(user: int) -> Tensor:
        history = Histories(torch.tensor([user]), torch.tensor([0, 1]), torch.tensor([0]))
        return torch.as_tensor(recommender.score_items(history))

    try:
        with torch.no_grad():
            last = scores_of(recommender.features.n_users - 1)
            return torch.equal(scores_of(UNKNOWN_USER), last) and not torch.equal(scores_of(0), last)
    # An embedding refuses the index. Whatever else is raised, the model could not serve a visitor either.
    except Exception:
        return True


def write_histories(path: Path, histories: Histories) -> None:
    """Write every user's events to a Parquet file, with their weights and times if they have any."""
    columns = {
        "user_idx": histories.users[histories.rows].int(),
        "item_idx": histories.items.int(),
        "weight": histories.weights,
        "timestamp": histories.timestamps,
        "is_target": histories.is_target,
    }
    table = pa.table({name: column.numpy() for name, column in columns.items() if column is not None})
    pq.write_table(table, path, compression="zstd")


def read_histories(path: Path, n_users: int) -> Histories:
    """Read what `write_histories` wrote, or any other table of user_idx and item_idx."""
    table = read_table(path)
    user, item = (column_tensor(table, column, np.int32) for column in ("user_idx", "item_idx"))
    weights = column_tensor(table, "weight", np.float32) if "weight" in table.column_names else None
    timestamps = column_tensor(table, "timestamp") if "timestamp" in table.column_names else None
    is_target = column_tensor(table, "is_target", np.bool_) if "is_target" in table.column_names else None
    return Histories.from_pairs(user, item, n_users, weights, timestamps, is_target)


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write named tensors to an .npz file."""
    np.savez(path, **{name: tensor.cpu().numpy() for name, tensor in tensors.items()})  # type: ignore[arg-type]


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Read named tensors from an .npz file."""
    with np.load(path, allow_pickle=False) as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
