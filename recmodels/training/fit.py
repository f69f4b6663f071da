"""Fitting any recommender on a dataset folder."""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from recmodels.data.dataset import Dataset, Features, load_dataset
from recmodels.data.dataset_folder import ITEMS, SEEN, USERS
from recmodels.data.histories import Histories
from recmodels.data.model_folder import BEFORE_REFIT, HISTORIES, TRAINING_LOG, write_json
from recmodels.data.serialization import save_recommender
from recmodels.errors import ModelError
from recmodels.evaluation.held_out import describe_candidates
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
        settings: Its settings. With `refit`, the first model is kept too, for evaluation.
        seed: The seed of torch's generators.
        device: "auto", "cpu" or "cuda".
        checkpoint_dir: A folder that keeps finished epochs for a later call with the same arguments.
    """
    dataset = load_dataset(dataset_folder, settings)
    build = partial(find_class(model, dataset.features.task.name), settings=settings)
    chosen_device = choose_device(device)
    recommender, first_log = fit_recommender(build, dataset, FitContext(seed, chosen_device, checkpoint_dir))
    logs, first = {"training": first_log}, recommender
    if settings.refit:
        context = FitContext(seed, chosen_device, checkpoint_dir and checkpoint_dir / "refit", first_log, first)
        recommender, logs["refit"] = fit_recommender(build, dataset.with_all_rows_in_training(), context)
    save_for_serving(out, recommender, model, seed, dataset_folder, logs)
    if recommender.uses_histories:
        _write_histories(out / HISTORIES, dataset.histories(dataset.splits))
    if settings.refit:
        (out / BEFORE_REFIT).mkdir()
        save_recommender(out / BEFORE_REFIT, first, model, seed)


def validate_model(
    dataset_folder: Path, model: str, settings: Settings, seed: int, device: str, checkpoint_dir: Path | None
) -> tuple[dict[str, float], float]:
    """Fit the model that `train_model` would, and return its validation metrics and the objective to minimise."""
    dataset = load_dataset(dataset_folder, settings)
    context = FitContext(seed, choose_device(device), checkpoint_dir)
    task = dataset.features.task
    recommender, _ = fit_recommender(partial(find_class(model, task.name), settings=settings), dataset, context)
    metrics = task.validate(recommender, dataset.splits["train"], dataset.splits["valid"])
    return metrics, recommender.task.objective(metrics)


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
            log.info("validation: %s", describe_candidates(valid))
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


def _write_histories(path: Path, histories: Histories) -> None:
    users = histories.users.repeat_interleave(histories.lengths)
    columns = {"user_idx": users.int().numpy(), "item_idx": histories.items.int().numpy()}
    pq.write_table(pa.table(columns), path, compression="zstd")
