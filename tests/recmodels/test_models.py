"""What every model promises. Needs only torch, numpy and pyarrow."""

import copy
import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from recmodels.checkpoint import load_model
from recmodels.data import load_dataset
from recmodels.device import choose_precision
from recmodels.errors import TrainingError
from recmodels.run import fit, train_model
from recmodels.settings import MODELS, settings_for
from tests.recmodels.planted import QUICK, write_planted

CPU = torch.device("cpu")
LEARNERS = [name for name in MODELS if name != "popularity"]


def fitted(folder, name, seed=0, device=CPU, **changes):
    settings = settings_for(name, QUICK | changes)
    dataset = load_dataset(folder, settings)
    return dataset, *fit(dataset, name, settings, seed, device)


def scores_of(folder, name, **changes):
    dataset, model, _ = fitted(folder, name, **{"epochs": 1} | changes)
    return model.score(dataset.splits["test"].user, dataset.splits["test"].item)


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns_planted_labels(planted, name, precision):
    dataset, model, _ = fitted(planted["labels"], name, precision=precision)
    assert model.measure(dataset.splits["test"])["auc"] > 0.95


@pytest.mark.parametrize(("name", "changes"), [*((name, {}) for name in LEARNERS), ("tag-mlp", {"embedding": "none"})])
def test_it_learns_planted_ratings(planted, name, changes):
    dataset, model, _ = fitted(planted["ratings"], name, **changes)
    # The global mean gives 1.18.
    assert model.measure(dataset.splits["test"])["rmse"] < 0.5


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("task", "target"), [("labels", "label"), ("ratings", "rating")])
def test_a_saved_model_gives_its_predictions_again_in_any_batch(planted, tmp_path, name, task, target):
    results = train_model(planted[task], tmp_path, name, settings_for(name, QUICK | {"epochs": 1}), 0, "cpu")
    predictions = pq.read_table(tmp_path / "predictions.parquet")
    assert predictions.column_names == ["row_id", "user_idx", "item_idx", target, "score"]
    user, item = (torch.tensor(predictions[column].to_pylist()) for column in ("user_idx", "item_idx"))
    model = load_model(tmp_path)
    np.testing.assert_array_equal(model.score(user, item), predictions["score"])
    one_by_one = [model.score(user[[row]], item[[row]])[0] for row in range(30)]
    np.testing.assert_allclose(one_by_one, predictions["score"][:30], atol=1e-5)
    assert np.isfinite(model.score(torch.tensor([0]), torch.tensor([0]))).all()
    assert json.loads((tmp_path / "metrics.json").read_text())["metrics"] == results["metrics"]
    assert json.loads((tmp_path / "model.json").read_text())["dataset_key"] == "planted"


@pytest.mark.parametrize("name", LEARNERS)
def test_a_seed_repeats_and_leaves_the_callers_generator_alone(planted, name):
    state = torch.get_rng_state()
    first, again, other = (scores_of(planted["labels"], name, seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", MODELS)
def test_test_labels_never_reach_the_model(planted, tmp_path, name):
    def flip_test_labels(tables):
        rows = tables["interactions.parquet"]
        rows["label"] ^= rows["split"] == "test"

    flipped = write_planted(tmp_path, "labels", flip_test_labels)
    np.testing.assert_array_equal(scores_of(flipped, name), scores_of(planted["labels"], name))


# An epoch has 11 steps, and training waits for at least 50.
@pytest.mark.parametrize(("patience", "epochs_waited"), [(6, 6), (1, 5)])
def test_training_stops_early_and_keeps_the_best_epoch(tmp_path, patience, epochs_waited):
    def flip_validation_labels(tables):
        rows = tables["interactions.parquet"]
        rows["label"] ^= rows["split"] == "valid"

    dataset, model, training = fitted(
        write_planted(tmp_path, "labels", flip_validation_labels), "tag-mlp", patience=patience
    )
    losses = [epoch["valid"]["logloss"] for epoch in training["epochs"]]
    assert len(losses) == training["best_epoch"] + epochs_waited < QUICK["epochs"]
    assert model.measure(dataset.splits["valid"])["logloss"] == min(losses)


def test_repeated_rows_weigh_more(planted, tmp_path):
    def repeat_positives(tables):
        rows = tables["interactions.parquet"]
        rows["repeat"] += 8 * rows["label"] * (rows["split"] == "train")

    # At this rate an epoch learns little more than the share of positives.
    slow = {"embedding": "none", "learning_rate": 0.003}
    repeated = scores_of(write_planted(tmp_path, "labels", repeat_positives), "tag-mlp", **slow)
    assert repeated.mean() > scores_of(planted["labels"], "tag-mlp", **slow).mean() + 0.1


def test_popularity_ranks_by_training_positives(planted):
    dataset, model, _ = fitted(planted["labels"], "popularity")
    train, items = dataset.splits["train"], torch.arange(30)
    counts = np.bincount(train.item[train.target == 1], minlength=30)
    scores = model.score(torch.zeros_like(items), items)
    assert (np.sign(scores[:, None] - scores) == np.sign(counts[:, None] - counts)).all()


@pytest.mark.parametrize(
    ("column", "value", "message"), [("label", 1, "all have label 1"), ("split", "train", "no valid rows")]
)
def test_a_dataset_that_cannot_be_evaluated_is_refused(tmp_path, column, value, message):
    folder = write_planted(tmp_path, "labels", lambda tables: tables["interactions.parquet"][column].fill(value))
    with pytest.raises(TrainingError, match=message):
        fitted(folder, "gmcf")


def test_newer_formats_are_refused(planted, tmp_path):
    train_model(planted["labels"], tmp_path, "popularity", settings_for("popularity", {}), 0, "cpu")
    dataset = shutil.copytree(planted["labels"], tmp_path / "dataset")
    for file in (tmp_path / "model.json", dataset / "manifest.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    with pytest.raises(TrainingError, match="format version 2"):
        load_model(tmp_path)
    with pytest.raises(TrainingError, match="format version 2"):
        fitted(dataset, "popularity")


@pytest.mark.parametrize(
    ("features", "expected"), [({"avx512_f": True}, "float32"), ({"avx512_bf16": True}, "bfloat16")]
)
def test_auto_is_bfloat16_only_where_the_hardware_has_it(monkeypatch, features, expected):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: features)
    assert choose_precision("auto", CPU) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("name", LEARNERS)
def test_cuda_gives_the_cpus_scores_and_gradients(planted, name):
    dataset, model, _ = fitted(planted["labels"], name, epochs=1)

    def scores_and_gradients(device):
        moved, rows = copy.deepcopy(model).to(device).eval(), dataset.splits["test"].to(device)
        scores = moved(rows.user, rows.item)
        return [tensor.cpu() for tensor in (scores, *torch.autograd.grad(scores.mean(), list(moved.parameters())))]

    torch.testing.assert_close(scores_and_gradients("cuda"), scores_and_gradients("cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_training_on_cuda_matches_the_cpu_and_loads_there(planted, tmp_path, name):
    dataset, on_cpu, _ = fitted(planted["labels"], name)
    results = train_model(
        planted["labels"], tmp_path, name, settings_for(name, QUICK | {"precision": "auto"}), 0, "cuda"
    )
    test = dataset.splits["test"]
    assert results["training"]["device"] == "cuda"
    assert results["metrics"]["test"]["auc"] == pytest.approx(on_cpu.measure(test)["auc"], abs=0.03)
    assert load_model(tmp_path).measure(test) == pytest.approx(results["metrics"]["test"], abs=1e-3)
