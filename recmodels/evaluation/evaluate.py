"""Evaluating a fitted recommender beside the popularity baseline."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from recmodels.data.dataset import Dataset, load_dataset
from recmodels.data.model_folder import (
    BEFORE_REFIT,
    METRICS,
    PREDICTIONS,
    has_learned_every_split,
    read_description,
    read_json,
    read_training_log,
    write_json,
)
from recmodels.data.serialization import load_recommender
from recmodels.data.tables import read_table
from recmodels.evaluation.baseline_check import baseline_warnings
from recmodels.evaluation.catalogue import CATALOGUE_PARTS, CatalogueEvaluator, affordable_users
from recmodels.evaluation.cross_dataset import load_other_dataset
from recmodels.evaluation.held_out import describe_candidates, measure_warm_and_cold
from recmodels.evaluation.metrics import Array
from recmodels.evaluation.notes import catalogue_note, with_notes
from recmodels.models.baselines.popularity import Popularity
from recmodels.nn.device import choose_device
from recmodels.recommender import FitContext, Recommender
from recmodels.serving.ranking import predict_pairs
from recmodels.settings import Settings
from recmodels.training.fit import fit_recommender


@dataclass(frozen=True)
class Evaluation:
    """What metrics.json holds, and the prediction for each test row."""

    results: dict[str, Any]
    predictions: pa.Table

    def save(self, folder: Path) -> None:
        """Write both into a folder."""
        write_json(folder / METRICS, self.results)
        pq.write_table(self.predictions, folder / PREDICTIONS)


def evaluate_folder(
    model_folder: Path,
    dataset_folder: Path,
    catalogue_users: int,
    device: str = "auto",
    trust_code: bool = False,
    other_dataset: Path | None = None,
) -> Evaluation:
    """Evaluate a saved model, and never on rows that it has learned.

    Args:
        model_folder: The model. If it was refitted, the model from before the refit is measured. Where the
            folder does not hold that one, the evaluation that was recorded before the refit is returned.
        dataset_folder: The dataset that it was trained on.
        catalogue_users: For how many users to rank the whole catalogue, or -1 to choose by the cost.
        device: "auto", "cpu" or "cuda".
        trust_code: Whether to import code that the folder names.
        other_dataset: A dataset whose held-out rows take the place of those in `dataset_folder`.
    """
    description, training_log = read_description(model_folder), read_training_log(model_folder)
    dataset = load_dataset(dataset_folder, Settings())
    if has_learned_every_split(model_folder):
        if not other_dataset:
            recorded = with_notes(read_json(model_folder / METRICS), dataset.has_leaking_negatives)
            return Evaluation(recorded, read_table(model_folder / PREDICTIONS))
        dataset = dataset.with_all_rows_in_training()
    elif description["settings"]["refit"]:
        model_folder = model_folder / BEFORE_REFIT
    if other_dataset:
        dataset = load_other_dataset(other_dataset, dataset, dataset_folder)
    recommender = load_recommender(model_folder, choose_device(device), trust_code)
    return evaluate_recommender(recommender, dataset, catalogue_users, description["seed"], training_log)


def evaluate_recommender(
    recommender: Recommender, dataset: Dataset, catalogue_users: int, seed: int, training_log: Mapping[str, Any]
) -> Evaluation:
    """Measure a recommender and the popularity baseline on the same validation and test rows."""
    task, test = dataset.features.task, dataset.splits["test"]
    users, targets = test.user.numpy(), test.target.numpy()
    if catalogue_users < 0:
        epochs = training_log.get("epochs")
        catalogue_users = affordable_users(recommender, len(epochs) if isinstance(epochs, list) else 1)
    catalogue = CatalogueEvaluator(dataset, catalogue_users, seed)
    context = FitContext(seed, torch.device("cpu"))
    baseline, _ = fit_recommender(partial(Popularity, settings=Settings()), dataset, context)

    results: dict[str, Any] = {}
    results["metrics"], results["breakdown"], predictions = _measure(recommender, dataset, catalogue)
    results["popularity"], results["popularity_breakdown"], popularity = _measure(baseline, dataset, catalogue)
    is_baseline = isinstance(recommender, Popularity)
    # Popularity's ranking does not depend on which negatives were drawn.
    if dataset.has_leaking_negatives and not is_baseline:
        for part in results["breakdown"].keys() & CATALOGUE_PARTS.values():
            results["breakdown"][part]["inflated"] = True
    results["notes"] = {"held_out": describe_candidates(test)}
    if "catalogue" in results["breakdown"]:
        results["notes"]["catalogue"] = catalogue_note(results["breakdown"]["catalogue"])
    results["warnings"] = []
    if not is_baseline:
        results["warnings"] += baseline_warnings(dataset, predictions["valid"], popularity["valid"], results)

    for name in task.metrics_by_user:
        found = task.metrics[name].per_user(users, targets, predictions["test"])
        summary = {"mean": found.mean, "users": found.users, "skipped": found.skipped}
        results[f"test_user_{name}"] = summary if found.users else None
    columns = {
        "row_id": test.row_id.numpy(),
        "user_idx": test.user.int().numpy(),
        "item_idx": test.item.int().numpy(),
        task.target_column: test.target.to(task.target_dtype).numpy(),
        "score": predictions["test"],
    }
    return Evaluation(results, pa.table(columns))


def _measure(
    recommender: Recommender, dataset: Dataset, catalogue: CatalogueEvaluator
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Array]]:
    """Return a model's metrics by split, their breakdown, and its predictions by split."""
    metrics, predictions = {}, {}
    for split in ("valid", "test"):
        rows = dataset.splits[split]
        predictions[split] = predict_pairs(recommender, rows.user, rows.item)
        metrics[split] = recommender.task.measure(rows.user.numpy(), rows.target.numpy(), predictions[split])
    return metrics, measure_warm_and_cold(dataset, predictions["test"]) | catalogue.measure(recommender), predictions
