"""The public Python surface, which `import recmill` offers. Stages run in the calling process."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flows.opened import Dataset, Model
from flows.plan import training_errors
from flows.prepare import run
from flows.reference import find, find_model
from flows.request import StrPath, checked_device, data_directory, make_request
from flows.result import Fitted, Prepared, StageResult, Trained
from pipeline.config.recipe_file import parse_seed
from pipeline.errors import RecmillError
from pipeline.stages.plan import DATASET

if TYPE_CHECKING:
    from torch import nn

__all__ = [
    "Dataset",
    "Fitted",
    "Model",
    "Prepared",
    "RecmillError",
    "StageResult",
    "Trained",
    "fit",
    "load_model",
    "open_dataset",
    "prepare",
    "train",
]


def prepare(
    recipe: StrPath,
    *,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
) -> Prepared:
    """Build the dataset of a built-in recipe or a TOML file, or find it in the store.

    `settings` overrides the recipe by dotted key, as in {"filter.min_positives": 5}.
    Raises RecmillError for a mistake that the caller can mend.
    """
    result = run(make_request(recipe, None, source, imdb, settings or {}, data_dir, device), with_prefect=False)
    assert isinstance(result, Prepared)
    return result


def train(
    recipe: StrPath,
    *,
    model: str,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
) -> Trained:
    """Train a model on a recipe, preparing whatever is missing, or on a dataset folder."""
    result = run(make_request(recipe, model, source, imdb, settings or {}, data_dir, device), with_prefect=False)
    assert isinstance(result, Trained)
    return result


def open_dataset(dataset: StrPath, *, data_dir: StrPath | None = None) -> Dataset:
    """What `prepare` returned, a folder, a key, or a recipe's name for its latest. Nothing is built."""
    return Dataset(find(os.fspath(dataset), data_directory(data_dir), DATASET))


def load_model(model: StrPath, *, data_dir: StrPath | None = None, device: str = "cpu") -> Model:
    """What `train` returned, a folder, a key, or "RECIPE:MODEL" for the latest."""
    return Model(find_model(os.fspath(model), data_directory(data_dir)), checked_device(device))


def fit(
    module: "nn.Module", dataset: Dataset, *, settings: Mapping[str, Any] | None = None, device: str = "auto"
) -> Fitted:
    """Train your own module in place, with the built-in models' loop, early stopping and metrics.

    `module(user_idx, item_idx)` must give a logit or a rating for each pair. `settings` takes "seed" and "train.*".
    """
    from recmodels.models.user_module import fit_module
    from recmodels.training.fit import FIGURES

    values = {key.removeprefix("train."): value for key, value in (settings or {}).items()}
    seed = parse_seed(values.pop("seed", dataset.manifest["recipe"]["seed"]))
    with training_errors():
        results = fit_module(module, dataset.path, values, seed, checked_device(device))
    return Fitted(**{name: results[name] for name in FIGURES})
