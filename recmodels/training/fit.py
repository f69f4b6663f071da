"""Fitting any recommender on a dataset folder."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from recmodels.data.dataset import Dataset, Features, load_dataset, read_checked_manifest
from recmodels.data.dataset_folder import INTERACTIONS, ITEMS, SEEN, USERS, read_manifest, split_kind
from recmodels.data.model_folder import BEFORE_REFIT, HISTORIES, TESTED, TRAINING_LOG, write_json
from recmodels.data.serialization import save_recommender, write_histories
from recmodels.data.streaming import StreamedDataset, open_streamed_dataset
from recmodels.data.tables import count_rows
from recmodels.errors import ModelError
from recmodels.evaluation.notes import user_sample_note
from recmodels.models.pairs import PairRecommender
from recmodels.nn.device import choose_device
from recmodels.progress import log
from recmodels.recommender import FitContext, Recommender
from recmodels.registry import find_class
from recmodels.settings import Settings
from recmodels.training.pair_settings import StreamingSettings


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
    model_class = find_class(model, read_manifest(dataset_folder)["task"])
    dataset = open_for_training(dataset_folder, model_class, settings)
    build = partial(model_class, settings=settings)
    chosen_device = choose_device(device)
    refits = {}
    if _refits_before_test(settings, dataset, dataset_folder):
        refits["refit_before_test"] = dataset.with_validation_rows_in_training
    if settings.refit:
        refits["refit"] = dataset.with_all_rows_in_training

    first, first_log = fit_recommender(build, dataset, FitContext(seed, chosen_device, checkpoint_dir))
    logs, latest = {"training": first_log}, first
    for (name, rows), subfolder in zip(refits.items(), (BEFORE_REFIT, TESTED), strict=False):
        log.info("refitting on %s rows", "all" if name == "refit" else "the training and validation")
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
    model_class = find_class(model, read_manifest(dataset_folder)["task"])
    dataset = open_for_training(dataset_folder, model_class, settings)
    context = FitContext(seed, choose_device(device), checkpoint_dir)
    recommender, _ = fit_recommender(partial(model_class, settings=settings), dataset, context)
    return recommender.task.measure_trial(recommender, dataset.splits["train"], dataset.splits["valid"])


def open_for_training(folder: Path, model_class: type[Recommender], settings: Settings) -> Dataset:
    """Load a dataset, or open it as a stream if it is larger than train.stream_above and the model can stream."""
    if not isinstance(settings, StreamingSettings):
        return load_dataset(folder, settings)
    read_checked_manifest(folder, settings)
    n_rows = count_rows(folder / INTERACTIONS)
    if n_rows <= settings.stream_above:
        return load_dataset(folder, settings)
    if not (issubclass(model_class, PairRecommender) and model_class.can_stream()):
        log.warning("This model reads its training rows as a whole, so all %s rows are loaded.", f"{n_rows:,}")
        return load_dataset(folder, settings)
    log.info("The dataset has %s rows, which is above train.stream_above, so it is streamed.", f"{n_rows:,}")
    dataset = open_streamed_dataset(folder, settings)
    if note := user_sample_note(dataset.n_sampled_users, dataset.n_held_out_users):
        log.info("%s", note)
    return dataset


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
                f"Choose another model, or set task={recommender.tasks[0]}. If the class is your own, add the task to "
                "its `tasks`."
            )
        valid = dataset.splits.get("valid")
        if valid and isinstance(recommender, torch.nn.Module):
            # Its trainer logs the validation metrics after each epoch.
            log.info("validation: %s", recommender.task.describe_validation(recommender, valid))
        returned: Mapping[str, Any] | None
        if isinstance(dataset, StreamedDataset):
            assert isinstance(recommender, PairRecommender)
            returned = recommender.fit_stream(dataset, context)
        else:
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
