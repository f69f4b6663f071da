"""Saving and loading a recommender. Nothing of a built-in model is pickled, so loading one runs no code from it."""

import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.data.dataset_folder import ITEMS, MANIFEST, SEEN, USERS
from recmodels.data.model_folder import (
    BEFORE_REFIT,
    CUSTOM_MODULE,
    DESCRIPTION,
    FEATURES,
    HISTORIES,
    METRICS,
    MODEL_FORMAT_VERSION,
    PREDICTIONS,
    TRAINING_LOG,
    incomplete_folder,
    read_description,
    require_trust,
    write_json,
)
from recmodels.errors import ModelError
from recmodels.recommender import Recommender
from recmodels.registry import find_class, settings_for
from recmodels.tasks import find_task

_RESERVED = {DESCRIPTION, FEATURES, HISTORIES, METRICS, PREDICTIONS, TRAINING_LOG, BEFORE_REFIT}
_RESERVED |= {MANIFEST, USERS, ITEMS, SEEN}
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
            recommender = find_class(model, task)(features, settings_for(model, description["settings"], task=task))
        recommender.load(folder, device)
    except _UNREADABLE as error:
        raise incomplete_folder(folder, error) from None
    return recommender


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Write named tensors to an .npz file."""
    np.savez(path, **{name: tensor.cpu().numpy() for name, tensor in tensors.items()})  # type: ignore[arg-type]


def load_tensors(path: Path) -> dict[str, Tensor]:
    """Read named tensors from an .npz file."""
    with np.load(path, allow_pickle=False) as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
