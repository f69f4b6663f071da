"""Evaluating a fitted recommender beside the popularity baseline."""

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
    write_json,
)
from recmodels.data.serialization import load_recommender
from recmodels.data.tables import read_table
from recmodels.evaluation.catalogue import CatalogueEvaluator
from recmodels.evaluation.held_out import measure_rows, measure_warm_and_cold
from recmodels.evaluation.other_dataset import load_other_dataset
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
        catalogue_users: For how many users to rank the whole catalogue.
        device: "auto", "cpu" or "cuda".
        trust_code: Whether to import code that the folder names.
        other_dataset: A dataset whose held-out rows take the place of those in `dataset_folder`.
    """
    description = read_description(model_folder)
    dataset = load_dataset(dataset_folder, Settings())
    if has_learned_every_split(model_folder):
        if not other_dataset:
            return Evaluation(read_json(model_folder / METRICS), read_table(model_folder / PREDICTIONS))
        dataset = dataset.with_all_rows_in_training()
    elif description["settings"]["refit"]:
        model_folder = model_folder / BEFORE_REFIT
    if other_dataset:
        dataset = load_other_dataset(other_dataset, dataset, dataset_folder)
    recommender = load_recommender(model_folder, choose_device(device), trust_code)
    return evaluate_recommender(recommender, dataset, catalogue_users, description["seed"])


def evaluate_recommender(recommender: Recommender, dataset: Dataset, catalogue_users: int, seed: int) -> Evaluation:
    """Measure a recommender and the popularity baseline on the same validation and test rows."""
    task, test = dataset.features.task, dataset.splits["test"]
    users, targets = test.user.numpy(), test.target.numpy()
    earlier_splits = [name for name in dataset.splits if name != "test"]
    catalogue = CatalogueEvaluator(dataset, "test", earlier_splits, catalogue_users, seed)
    context = FitContext(seed, torch.device("cpu"))
    baseline, _ = fit_recommender(partial(Popularity, settings=Settings()), dataset, context)

    results: dict[str, Any] = {}
    predictions = {}
    for model, key, breakdown_key in (
        (recommender, "metrics", "breakdown"),
        (baseline, "popularity", "popularity_breakdown"),
    ):
        predictions[key] = predict_pairs(model, test.user, test.item)
        results[key] = {
            "valid": measure_rows(model, dataset.splits["valid"]),
            "test": task.measure(users, targets, predictions[key]),
        }
        results[breakdown_key] = measure_warm_and_cold(dataset, predictions[key])
        if ranked := catalogue.measure(model):
            results[breakdown_key]["catalogue"] = ranked

    for name in task.metrics_by_user:
        found = task.metrics[name].per_user(users, targets, predictions["metrics"])
        summary = {"mean": found.mean, "users": found.users, "skipped": found.skipped}
        results[f"test_user_{name}"] = summary if found.users else None
    columns = {
        "row_id": test.row_id.numpy(),
        "user_idx": test.user.int().numpy(),
        "item_idx": test.item.int().numpy(),
        task.target_column: test.target.to(task.target_dtype).numpy(),
        "score": predictions["metrics"],
    }
    return Evaluation(results, pa.table(columns))
