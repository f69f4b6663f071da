"""Evaluating a fitted recommender beside the popularity baseline."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from recmodels.data.dataset import Dataset, load_dataset
from recmodels.data.model_folder import (
    METRICS,
    PREDICTIONS,
    STREAMED,
    has_learned_every_split,
    measured_folders,
    read_description,
    read_json,
    read_training_log,
)
from recmodels.data.serialization import load_recommender
from recmodels.data.streaming import StreamedDataset, open_streamed_dataset
from recmodels.data.tables import read_table
from recmodels.evaluation.cross_dataset import load_other_dataset
from recmodels.evaluation.evaluator import Evaluation, Evaluator
from recmodels.evaluation.notes import REFITTED_BEFORE_TEST, user_sample_note, with_notes
from recmodels.models.baselines.popularity import Popularity
from recmodels.nn.device import choose_device
from recmodels.recommender import Recommender
from recmodels.settings import Settings


def evaluate_folder(
    model_folder: Path,
    dataset_folder: Path,
    settings: Settings,
    device: str = "auto",
    trust_code: bool = False,
    other_dataset: Path | None = None,
) -> Evaluation:
    """Evaluate a saved model, and never on rows that it has learned.

    Args:
        model_folder: The model. If it was refitted, each split is measured with the last fit that did not learn it.
            Where the folder does not hold that one, the evaluation that was recorded before the refit is returned.
        dataset_folder: The dataset that it was trained on.
        settings: Of these, only `catalogue_users` and `cutoffs` are read.
        device: "auto", "cpu" or "cuda".
        trust_code: Whether to import code that the folder names.
        other_dataset: A dataset whose held-out rows take the place of those in `dataset_folder`.
    """
    seed, training_log = read_description(model_folder)["seed"], read_training_log(model_folder)
    # Another dataset's rows are compared with all that the model has learned.
    is_streamed = training_log.get(STREAMED) and not other_dataset
    own = (open_streamed_dataset if is_streamed else load_dataset)(dataset_folder, Settings())
    if has_learned_every_split(model_folder):
        if not other_dataset:
            recorded = with_notes(read_json(model_folder / METRICS), own.has_leaking_negatives)
            return Evaluation(recorded, read_table(model_folder / PREDICTIONS))
        own = own.with_all_rows_in_training()
    dataset = load_other_dataset(other_dataset, own, dataset_folder) if other_dataset else own
    load = partial(load_recommender, device=choose_device(device), trust_code=trust_code)
    validated, tested = measured_folders(model_folder)
    if tested == validated or "test" not in dataset.splits:
        return evaluate_recommender(load(validated), dataset, settings, seed, training_log)

    evaluator = dataset.features.task.evaluator(dataset, settings, seed, training_log)
    # Each fit is loaded for its own split only, so the two are never in memory together.
    for folder, learned, split in ((validated, own, "valid"), (tested, own.with_validation_rows_in_training(), "test")):
        evaluator.measure(load(folder), _fit_baseline(learned), learned, [split])
    evaluation = _finish(evaluator)
    evaluation.results["notes"]["held_out"] += f" {REFITTED_BEFORE_TEST}"
    return evaluation


def evaluate_recommender(
    recommender: Recommender, dataset: Dataset, settings: Settings, seed: int, training_log: Mapping[str, Any]
) -> Evaluation:
    """Measure a recommender and the popularity baseline on the same validation rows, and on any test rows."""
    evaluator = dataset.features.task.evaluator(dataset, settings, seed, training_log)
    evaluator.measure(recommender, _fit_baseline(dataset), dataset, dataset.held_out_splits)
    return _finish(evaluator)


def _finish(evaluator: Evaluator) -> Evaluation:
    evaluation, dataset = evaluator.finish(), evaluator.dataset
    if isinstance(dataset, StreamedDataset):
        notes, sample = evaluation.results["notes"], user_sample_note(dataset.n_sampled_users, dataset.n_held_out_users)
        notes["held_out"] = f"{sample} {notes['held_out']}".lstrip()
    return evaluation


def _fit_baseline(dataset: Dataset) -> Recommender:
    baseline = Popularity(dataset.features, Popularity.settings_class())
    baseline.fit_totals(dataset.item_totals())
    return baseline
