"""The model folder. Nothing in it is pickled, so loading one runs no code from it."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recmodels.data.dataset import Features
from recmodels.errors import ModelError, check_format_version
from recmodels.models.neural import NeuralRecommender, build_model
from recmodels.registry import settings_for
from recmodels.settings import Settings

MODEL_FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS, FEATURES = "model.json", "weights.npz", "features.npz"


def save_model(
    folder: Path, model: NeuralRecommender, name: str, settings: Settings, provenance: Mapping[str, Any]
) -> None:
    features = dict(vars(model.features))
    _save_tensors(folder / FEATURES, features.pop("tensors"))
    _save_tensors(folder / WEIGHTS, model.state_dict())
    description = {
        "format_version": MODEL_FORMAT_VERSION,
        "model": name,
        "settings": asdict(settings),
        "features": features,
        **provenance,
    }
    write_json(folder / DESCRIPTION, description)


def load_model(folder: Path) -> NeuralRecommender:
    """On the CPU, ready to score."""
    try:
        description = json.loads((folder / DESCRIPTION).read_bytes())
        check_format_version(folder, description["format_version"], MODEL_FORMAT_VERSION)
        features = Features(**description["features"], tensors=_load_tensors(folder / FEATURES))
        weights = _load_tensors(folder / WEIGHTS)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise ModelError(f"{folder} is not a whole model folder ({error}).\nCopy or train it again.") from None
    name = description["model"]
    model = build_model(name, features, settings_for(name, description["settings"]))
    model.load_state_dict(weights)
    return model.eval()


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def _save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    np.savez(path, allow_pickle=False, **{name: tensor.cpu().numpy() for name, tensor in tensors.items()})


def _load_tensors(path: Path) -> dict[str, Tensor]:
    with np.load(path, allow_pickle=False) as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}
