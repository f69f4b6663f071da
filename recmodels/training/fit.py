"""From a dataset folder to a model folder."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from recmodels.data.dataset import TARGET_COLUMN, Dataset, load_dataset
from recmodels.data.model_folder import save_model, write_json
from recmodels.evaluation import metrics
from recmodels.evaluation.catalogue import over_catalogue, warm_and_cold
from recmodels.models.neural import NeuralRecommender, build_model
from recmodels.nn.device import choose_device, choose_precision
from recmodels.progress import log
from recmodels.settings import ITEMS, SEEN, USERS, GradientSettings, Settings
from recmodels.training.trainer import best_epoch, descend

BASELINE = "popularity"
# The parts of metrics.json that a command passes on.
FIGURES = ("metrics", "breakdown", BASELINE, f"{BASELINE}_breakdown")

Scores = NDArray[np.float64]


def train_model(
    dataset_folder: Path,
    out: Path,
    name: str,
    settings: Settings,
    seed: int,
    device: str = "auto",
    work: Path | None = None,
) -> dict[str, Any]:
    """Write into the existing folder `out`, and return what its metrics.json holds.

    The folder `work` keeps the finished epochs, for a later call with the same arguments.
    """
    dataset = load_dataset(dataset_folder, settings)
    model, training = fit(dataset, name, settings, seed, choose_device(device), work)
    results, scores = evaluate(dataset, model, settings, seed)
    results["training"] = training
    if settings.refit:
        # No rows are left to stop on, so it takes the number of epochs that did best.
        again = replace(settings, epochs=training["best_epoch"]) if isinstance(settings, GradientSettings) else settings
        whole = dataset.with_all_rows_in_training()
        model, results["refit"] = fit(whole, name, again, seed, choose_device(device), work and work / "refit")

    save_model(out, model, name, settings, {"seed": seed, "dataset_key": dataset.key})
    if (dataset_folder / SEEN).exists():
        shutil.copyfile(dataset_folder / SEEN, out / SEEN)
    write_json(out / "metrics.json", results)
    pq.write_table(dataset.users, out / USERS)
    pq.write_table(dataset.items, out / ITEMS)
    pq.write_table(_predictions(dataset, scores), out / "predictions.parquet")
    return results


def evaluate(
    dataset: Dataset, model: NeuralRecommender, settings: Settings, seed: int
) -> tuple[dict[str, Any], Scores]:
    """The model's figures beside the baseline's, and its scores of the test rows."""
    baseline, _ = fit(dataset, BASELINE, Settings(), seed, torch.device("cpu"))
    valid, test = dataset.splits["valid"], dataset.splits["test"]
    users, targets, task = test.user.numpy(), test.target.numpy(), dataset.features.task

    def figures(model: NeuralRecommender, scores: Scores) -> tuple[dict[str, Any], dict[str, Any]]:
        return (
            {"valid": model.measure(valid), "test": metrics.overall(task, users, targets, scores)},
            warm_and_cold(dataset, scores) | over_catalogue(model, dataset, settings.catalogue_users, seed),
        )

    scores = model.score(test.user, test.item)
    found = (*figures(model, scores), *figures(baseline, baseline.score(test.user, test.item)))
    results: dict[str, Any] = dict(zip(FIGURES, found, strict=True))
    if task == "labels":
        auc = metrics.auc(users, targets, scores)
        results["test_user_auc"] = {"mean": auc.mean, "users": auc.users, "skipped": auc.skipped} if auc.users else None
    return results, scores


def validate(
    dataset_folder: Path, name: str, settings: Settings, seed: int, device: str = "auto", work: Path | None = None
) -> dict[str, float]:
    """The validation metrics of the model that `train_model` would make. No test row is scored."""
    dataset = load_dataset(dataset_folder, settings)
    model, _ = fit(dataset, name, settings, seed, choose_device(device), work)
    return model.measure(dataset.splits["valid"])


def fit(
    dataset: Dataset,
    name: str,
    settings: Settings,
    seed: int,
    device: torch.device,
    work: Path | None = None,
    model: NeuralRecommender | None = None,
) -> tuple[NeuralRecommender, dict[str, Any]]:
    """The model, and how its training went. The test rows are not looked at. Without a `model`, `name` builds one."""
    training: dict[str, Any] = {"device": device.type}
    # The caller's random state is left as it was.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        model = (model or build_model(name, dataset.features, settings)).to(device)
        train, valid = dataset.splits["train"], dataset.splits.get("valid")
        model.fit(train)
        if isinstance(settings, GradientSettings):
            precision = choose_precision(settings.precision, device)
            log.info("%s: training on %s rows, on %s in %s", name, f"{len(train):,}", device.type, precision)
            history = descend(model, train, valid, settings, precision, work and work / "epoch.pt")
            best = best_epoch(history, metrics.LOSS[dataset.features.task]) if valid else history[-1]
            training |= {"precision": precision, "best_epoch": best.number, "epochs": [*map(asdict, history)]}
    return model, training


def _predictions(dataset: Dataset, scores: Scores) -> pa.Table:
    test, task = dataset.splits["test"], dataset.features.task
    return pa.table(
        {
            "row_id": test.row_id.numpy(),
            "user_idx": test.user.int().numpy(),
            "item_idx": test.item.int().numpy(),
            TARGET_COLUMN[task]: test.target.numpy().astype(np.int8 if task == "labels" else np.float32),
            "score": scores,
        }
    )
