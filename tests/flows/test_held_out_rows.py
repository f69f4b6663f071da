"""Under the list tasks, nothing about the test rows reaches a model, from the source's file to the stored weights."""

import numpy as np
import polars as pl
import pytest

from recmodels.data.dataset_folder import SEEN, read_manifest
from recmodels.data.model_folder import BEFORE_REFIT, HISTORIES, TRAINING_LOG
from recmodels.recommender import LIST_TASKS
from recmodels.registry import settings_for
from recmodels.training.fit import train_model
from tests.flows.test_chance import RECIPE, TRAINING
from tests.made_up import prepare_own
from tests.recmodels.planted import models_for

N_USERS, N_ITEMS, N_TRAINING = 20, 24, 8


def prepare(folder, task, test_seed):
    """The training rows are always the same. The seed draws the test rows' number, items, times and tags."""
    rng, test_rng, rows = np.random.default_rng(0), np.random.default_rng(test_seed), []
    for user in range(N_USERS):
        items = rng.permutation(N_ITEMS)
        rows += [(user, item, 1000 + step, "train", f"tag{item % 3}") for step, item in enumerate(items[:N_TRAINING])]
        tested = test_rng.choice(items[N_TRAINING:], test_rng.integers(1, 5), replace=False)
        rows += [(user, item, test_rng.integers(2000, 10**6), "test", f"tag{test_rng.integers(9)}") for item in tested]
    log = pl.DataFrame(rows, ["user_id", "item_id", "timestamp", "split", "tag"], orient="row")
    files = {"interactions.parquet": log.drop("tag"), "tags.parquet": log.drop("split")}
    files["items.parquet"] = pl.DataFrame({"item_id": range(N_ITEMS), "group": [f"g{n % 3}" for n in range(N_ITEMS)]})
    return prepare_own(folder, files, RECIPE | {"task": task, "split.kind": "given-test"}).path


def learned(dataset, task, name):
    """Return the contents of a trained model's files, except those that list what users have seen."""
    (out := dataset.parents[3] / name).mkdir()
    train_model(dataset, out, name, settings_for(name, TRAINING, read_manifest(dataset)["files"], task), 0, "cpu")
    assert (out / BEFORE_REFIT).is_dir()
    contents = {}
    for file in out.rglob("*.*"):
        if file.suffix == ".npz":
            with np.load(file) as arrays:
                contents |= {(file.relative_to(out), key): array.tobytes() for key, array in arrays.items()}
        elif file.name not in (SEEN, HISTORIES, TRAINING_LOG):
            contents[file.relative_to(out)] = file.read_bytes()
    return contents


@pytest.mark.parametrize("task", LIST_TASKS)
def test_changing_the_test_rows_changes_no_weight(tmp_path, monkeypatch, task):
    # Weights are compared byte for byte, so a leak shows after the first steps.
    monkeypatch.setattr("recmodels.models.content.content_map.MIN_STEPS", 3)
    monkeypatch.setattr("recmodels.models.content.content_map.N_NEGATIVES", 64)
    monkeypatch.setattr("recmodels.models.hybrid.lists.ranker.MIN_STEPS_PER_EPOCH", 3)
    one, other = (prepare(tmp_path / str(seed), task, seed) for seed in (1, 3))
    assert read_manifest(one)["splits"]["test"] != read_manifest(other)["splits"]["test"]
    assert [name for name in models_for(task) if learned(one, task, name) != learned(other, task, name)] == []
