"""Fitting any recommender on a dataset folder."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from recmodels.data.dataset import Dataset, Features, load_dataset
from recmodels.data.dataset_folder import ITEMS, SEEN, USERS, read_manifest, split_kind
from recmodels.data.model_folder import BEFORE_REFIT, HISTORIES, TESTED, TRAINING_LOG, write_json
from recmodels.data.serialization import save_recommender, write_histories
from recmodels.errors import ModelError
from recmodels.nn.device import choose_device
from recmodels.progress import log
from recmodels.recommender import FitContext, Recommender
from recmodels.registry import find_class
from recmodels.settings import Settings


def train_model(
    dataset_folder: Path,
    out: Path,
    model: str,
    settings: Settings,
    seed: int,
    device: str = "auto",
    checkpoint_dir: Path | None = None,
) -> None:
    """Fit a model and write it, with all that it needs to recommend. No test row is scored.

    Args:
        dataset_folder: The dataset.
        out: An empty folder.
        model: The model's name.
        settings: Its settings. After a refit, the earlier fits are kept too, for evaluation.
        seed: The seed of torch's generators.
        device: "auto", "cpu" or "cuda".
        checkpoint_dir: A folder that keeps finished epochs for a later call with the same arguments.
    """
    dataset = load_dataset(dataset_folder, settings)
    build = partial(find_class(model, dataset.features.task.name), settings=settings)
    chosen_device = choose_device(device)
    refits = {}
    if _refits_before_test(settings, dataset, dataset_folder):
        refits["refit_before_test"] = dataset.with_validation_rows_in_training
    if settings.refit:
        refits["refit"] = dataset.with_all_rows_in_training

    first, first_log = fit_recommender(build, dataset, FitContext(seed, chosen_device, checkpoint_dir))
    logs, latest = {"training": first_log}, first
    for (name, rows), subfolder in zip(refits.items(), (BEFORE_REFIT, TESTED), strict=False):
        # The fit so far goes to the disk, so that at most the first and the newest are in memory.
        (out / subfolder).mkdir()
        save_recommender(out / subfolder, latest, model, seed)
        del latest
        context = FitContext(seed, chosen_device, checkpoint_dir and checkpoint_dir / name, first_log, first)
        latest, logs[name] = fit_recommender(build, rows(), context)
    # A model saves into an empty folder, which `out` is not after a refit.
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        save_for_serving(Path(scratch), latest, model, seed, dataset_folder, logs)
        for file in sorted(Path(scratch).iterdir()):
            file.rename(out / file.name)
    if latest.uses_histories:
        write_histories(out / HISTORIES, dataset.histories(dataset.splits))


def validate_model(
    dataset_folder: Path, model: str, settings: Settings, seed: int, device: str, checkpoint_dir: Path | None
) -> dict[str, float]:
    """Fit the model that `train_model` would, and return its validation metrics."""
    dataset = load_dataset(dataset_folder, settings)
    context = FitContext(seed, choose_device(device), checkpoint_dir)
    task = dataset.features.task
    recommender, _ = fit_recommender(partial(find_class(model, task.name), settings=settings), dataset, context)
    return task.measure_trial(recommender, dataset.splits["train"], dataset.splits["valid"])


def fit_recommender(
    build: Callable[[Features], Recommender], dataset: Dataset, context: FitContext
) -> tuple[Recommender, dict[str, Any]]:
    """Build and fit a recommender under the context's seed, and return it with its training log."""
    device = context.device
    # The caller's random state is left as it was.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(context.seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(context.seed)
        recommender = build(dataset.features)
        if recommender.task.name not in recommender.tasks:
            raise ModelError(
                f"{type(recommender).__name__} does not support the task {recommender.task.name}.\n"
                f"Choose another model, or set task={recommender.tasks[0]}."
            )
        valid = dataset.splits.get("valid")
        if valid and isinstance(recommender, torch.nn.Module):
            # Its trainer logs the validation metrics after each epoch.
            log.info("validation: %s", recommender.task.describe_validation(recommender, valid))
        returned = recommender.fit(dataset.splits["train"], valid, context)
    # A `fit` in the style of scikit-learn returns the model itself.
    return recommender, {"device": device.type, **(returned if isinstance(returned, Mapping) else {})}


def save_for_serving(
    out: Path, recommender: Recommender, model: str, seed: int, dataset_folder: Path, logs: Mapping[str, Any]
) -> None:
    """Write a recommender with its training logs, and with the dataset's id maps and seen pairs."""
    save_recommender(out, recommender, model, seed)
    write_json(out / TRAINING_LOG, logs)
    for name in (USERS, ITEMS, SEEN):
        if (dataset_folder / name).exists():
            shutil.copyfile(dataset_folder / name, out / name)


def _refits_before_test(settings: Settings, dataset: Dataset, folder: Path) -> bool:
    if "test" not in dataset.splits:
        return False
    if settings.refit_before_test != "auto":
        return settings.refit_before_test
    # Published models learn from the whole of a given training file, from which the validation rows were taken here.
    manifest = read_manifest(folder)
    borrows_validation = split_kind(manifest) == "given-test" or "validation" in manifest.get("split", {})
    return dataset.features.task.learns_all_given_rows and borrows_validation
