"""The contract that every registered model keeps under each task that it declares. It needs no line for a new model."""

import copy
import json
import shutil
from functools import cache

import numpy as np
import pytest
import torch

from recmodels.data.dataset import Features, Interactions, load_dataset
from recmodels.data.histories import Histories
from recmodels.data.serialization import save_recommender
from recmodels.errors import ModelError
from recmodels.evaluation.held_out import measure_rows
from recmodels.models.neural import NeuralRecommender
from recmodels.nn.device import choose_precision
from recmodels.registry import MODELS, find_class, settings_for
from recmodels.serving.ranking import predict_pairs
from recmodels.tasks import TASKS
from recmodels.training.fit import train_model
from recmodels.training.trainer import Trainer
from tests.recmodels.planted import (
    QUICK,
    build_model,
    first_list_tasks,
    fitted,
    list_models,
    load_model,
    models_for,
    networks_for,
    quick_settings,
    train_and_evaluate,
    write_planted,
    write_planted_lists,
)

CPU = torch.device("cpu")
PAIR_MODELS, LEARNERS = models_for("labels"), networks_for("labels")
# Every user and item of the planted dataset has the same mean, so biases have a test of their own.
PERSONALISED = [name for name in LEARNERS if name != "biases"]
# A model that predicts labels too reads no order, so one list task is enough for it.
UNDER_LIST_TASKS = sorted({*list_models(), *((name, "ranking") for name in models_for("ranking"))})
# Those that are networks share their list losses, for which two of them stand.
IN_DEPTH = [
    (name, task)
    for name, task in UNDER_LIST_TASKS
    if (name, task) in list_models() or name in ("mf", "fm", "popularity")
]


def training_budget(name):
    """No planted user or item is better than another, so a model without plain products starts on a plateau."""
    if name == "hinsage":
        return {"epochs": 22, "patience": 22, "dropout": 0, "dimension": 32, "learning_rate": 0.003}
    if name in ("gmcf", "ncf-mlp", "wide-deep", "trsdl", "autoint", "fignn"):
        return {"epochs": 30, "patience": 30, "dropout": 0}
    return {"epochs": 10}


def list_budget(name):
    """The networks on pairs would take a second each for the default number of epochs."""
    if name not in LEARNERS or name in first_list_tasks():
        return {}
    return {"epochs": 14 if name == "ncf-mlp" else 5, "dropout": 0}


# Several tests compare with the same fit, and none of them changes it.
shared_fit = cache(fitted)


def scores_of(folder, name, fit=fitted, **changes):
    dataset, model, _ = fit(folder, name, **{"epochs": 1} | changes)
    return predict_pairs(model, dataset.splits["test"].user, dataset.splits["test"].item)


@pytest.mark.parametrize("name", PERSONALISED)
def test_it_learns_planted_labels(planted, name):
    dataset, model, _ = fitted(planted["labels"], name, **training_budget(name))
    assert measure_rows(model, dataset.splits["test"])["auc"] > 0.95


@pytest.mark.parametrize("name", LEARNERS)
def test_bfloat16_learns_what_float32_does(planted, monkeypatch, name):
    # Padding uses up random numbers, so both runs get it.
    monkeypatch.setattr("recmodels.nn.ragged.compiles_each_shape", lambda: True)
    exact, rounded = (scores_of(planted["ratings"], name, precision=kind) for kind in ("float32", "bfloat16"))
    assert np.abs(exact - rounded).mean() < 0.05


@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in PERSONALISED), ("tag-mlp", {"embedding": "none"})]
)
def test_it_learns_planted_ratings(planted, name, changes):
    dataset, model, _ = fitted(planted["ratings"], name, **training_budget(name) | changes)
    test = dataset.splits["test"]
    assert measure_rows(model, test)["rmse"] < 0.43 * test.target.std()


@pytest.mark.parametrize("name", PAIR_MODELS)
@pytest.mark.parametrize(("task", "target"), [("labels", "label"), ("ratings", "rating")])
def test_a_saved_model_gives_its_predictions_again_in_any_batch(planted, tmp_path, name, task, target):
    predictions = train_and_evaluate(planted[task], tmp_path, name, quick_settings(name, epochs=1)).predictions
    assert predictions.column_names == ["row_id", "user_idx", "item_idx", target, "score"]
    user, item = (torch.tensor(predictions[column].to_pylist()) for column in ("user_idx", "item_idx"))
    # It was never saved, so it shows that loading loses nothing.
    _, model, _ = shared_fit(planted[task], name, epochs=1)
    np.testing.assert_array_equal(predict_pairs(model, user, item), predictions["score"])
    one_by_one = [predict_pairs(model, user[[row]], item[[row]])[0] for row in range(30)]
    np.testing.assert_allclose(one_by_one, predictions["score"][:30], atol=1e-5)
    assert np.isfinite(predict_pairs(model, torch.tensor([0]), torch.tensor([0]))).all()
    histories = Histories.from_pairs(user, item, model.features.n_users).select(torch.tensor([7, 0]))
    by_pair = model.score_pairs(histories.users.repeat_interleave(30), torch.arange(30).repeat(2))
    torch.testing.assert_close(model.score_items(histories), by_pair.view(2, 30))


@pytest.mark.parametrize("name", LEARNERS)
def test_a_seed_repeats_and_leaves_the_callers_generator_alone(planted, name):
    state = torch.get_rng_state()
    first = scores_of(planted["labels"], name, shared_fit).tolist()
    again, other = (scores_of(planted["labels"], name, seed=seed).tolist() for seed in (0, 1))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", PAIR_MODELS)
def test_it_scores_users_and_items_without_any_training_row(tmp_path, name):
    def hold_out_whole(tables):
        rows = tables["interactions.parquet"]
        rows["split"][np.isin(rows["user_idx"], [0, 5]) | np.isin(rows["item_idx"], [0, 5, 29])] = "test"

    scores = scores_of(write_planted(tmp_path, "ratings", hold_out_whole), name)
    assert ((scores >= 2) & (scores <= 4.5)).all()


def catalogue_scores(dataset, model):
    return torch.as_tensor(model.score_items(dataset.histories(["train"]))).cpu()


def share_ranked_above_other_groups(dataset, model):
    """Return how often a validation item outscores an item of another group than its user's. Chance is a half."""
    scores, valid = catalogue_scores(dataset, model), dataset.splits["valid"]
    is_above = scores[valid.user, valid.item, None] > scores[valid.user]
    return is_above[valid.user[:, None] % 3 != torch.arange(30) % 3].float().mean()


@pytest.mark.parametrize(("name", "task"), UNDER_LIST_TASKS)
def test_it_learns_planted_lists_and_scores_alike_by_pair_and_after_loading(planted, tmp_path, name, task):
    dataset, model, _ = fitted(planted[task], name, **list_budget(name))
    if name not in ("popularity", "biases"):
        assert share_ranked_above_other_groups(dataset, model) > 0.85
    scores, users, items = catalogue_scores(dataset, model), torch.tensor([7, 0, 7, 39]), torch.tensor([3, 0, 29, 3])
    assert scores.isfinite().all()
    torch.testing.assert_close(model.score_pairs(users, items), scores[users, items], atol=1e-4, rtol=1e-4)
    block = dataset.histories(["train"]).select(torch.tensor([7, 0]))
    torch.testing.assert_close(model.score_items(block), scores[[7, 0]], atol=1e-4, rtol=1e-4)
    if vectors := model.user_item_vectors(block):
        torch.testing.assert_close(vectors[0] @ vectors[1].T, scores[[7, 0]], atol=1e-4, rtol=1e-4)
    save_recommender(tmp_path, model, name, 0)
    loaded = load_model(tmp_path)
    assert torch.equal(catalogue_scores(dataset, loaded), scores)
    assert torch.equal(loaded.score_pairs(users, items), model.score_pairs(users, items))


@pytest.mark.parametrize(("name", "task"), IN_DEPTH)
def test_lists_depend_on_the_seed_alone_and_never_on_the_test_rows(planted, tmp_path, name, task):
    def change_test_items(tables):
        rows = tables["interactions.parquet"]
        rows["item_idx"] = (np.array(rows["item_idx"]) + (np.array(rows["split"]) == "test")) % 30

    state, changed = torch.get_rng_state(), write_planted_lists(tmp_path, task, change_test_items)
    first, again = (catalogue_scores(*fitted(folder, name, epochs=1)[:2]) for folder in (planted[task], changed))
    assert torch.equal(first, again)
    assert torch.equal(state, torch.get_rng_state())
    if issubclass(find_class(name, task), NeuralRecommender):
        assert not torch.equal(first, catalogue_scores(*fitted(planted[task], name, seed=1, epochs=1)[:2]))


@pytest.mark.parametrize(("name", "task"), IN_DEPTH)
def test_it_lists_for_users_and_among_items_without_any_training_row(tmp_path, name, task):
    def hold_out_whole(tables):
        rows = tables["interactions.parquet"]
        is_cold = np.isin(rows["user_idx"], [0, 39]) | np.isin(rows["item_idx"], [0, 29])
        rows["split"] = np.where(is_cold, "test", rows["split"])

    dataset, model, _ = fitted(write_planted_lists(tmp_path, task, hold_out_whole), name, epochs=1)
    assert catalogue_scores(dataset, model).isfinite().all()


def test_a_task_that_a_model_does_not_declare_is_refused(planted):
    for name, task in ((name, task) for task in TASKS for name in MODELS if name not in models_for(task)):
        with pytest.raises(ModelError, match=f"the task {task}"):
            fitted(planted[task], name)


def write_stars(folder, factor=1, shift=0):
    def rate(tables):
        rows = tables["interactions.parquet"]
        stars = 1 + rows["user_idx"] % 3 + rows["item_idx"] % 2 + (rows["rating"] > 2)
        rows["rating"] = np.float32(factor * stars + shift)
        rows["split"][(rows["user_idx"] == 5) | (rows["item_idx"] == 5)] = "test"

    return write_planted(folder, "ratings", rate)


@pytest.fixture(scope="module")
def rating_scales(tmp_path_factory):
    return {scale: write_stars(tmp_path_factory.mktemp("scale"), *scale) for scale in ((1, 0), (1000, 7000))}


@pytest.mark.parametrize("name", PAIR_MODELS)
def test_scaled_and_shifted_ratings_give_the_same_model(rating_scales, tmp_path, name):
    scores = []
    for (factor, shift), folder in rating_scales.items():
        (out := tmp_path / str(factor)).mkdir()
        train_model(folder, out, name, quick_settings(name, epochs=1, batch_size=200, shrinkage=10), 0, "cpu")
        model, users = load_model(out), torch.arange(40)
        histories = Histories.from_pairs(users, users % 30, 40)
        scores.append((model.score_items(histories) - shift) / factor)
    torch.testing.assert_close(*scores, atol=0.01, rtol=0)


def test_the_vectors_of_mf_give_ratings_on_any_scale(rating_scales):
    dataset, model, _ = fitted(rating_scales[1000, 7000], "mf", epochs=2)
    test, (users, items) = dataset.splits["test"], model.user_item_vectors(dataset.histories(["train"]))
    torch.testing.assert_close((users @ items.T)[test.user, test.item], model.score_pairs(test.user, test.item))


@pytest.mark.parametrize(
    ("levels", "unit"),
    [
        # The standard deviations are 1.41, 1, 28.3, 0.5 and 0.
        ([1, 2, 3, 4, 5], 1),
        ([2, 3, 3.5, 4, 5], 1),
        ([20, 40, 60, 80, 100], 20),
        ([0, 1], 0.5),
        ([3], 1),
    ],
)
def test_the_unit_of_ratings_is_their_deviation_in_whole_steps(tmp_path, levels, unit):
    def rate(tables):
        rows = tables["interactions.parquet"]
        rows["rating"] = np.resize(np.float32(levels), len(rows["rating"]))

    dataset = load_dataset(write_planted(tmp_path, "ratings", rate), quick_settings("mf"))
    assert dataset.features.target_unit == pytest.approx(unit, rel=0.01)


@pytest.mark.parametrize("name", ["mf", "hybrid"])
def test_an_overflowing_rating_is_blamed_and_not_the_learning_rate(tmp_path, name):
    def spoil_one(tables):
        rows = tables["interactions.parquet"]
        rows["rating"][np.argmax(rows["split"] == "train")] = 1e30

    with pytest.raises(ModelError, match=r"has the rating 1e\+30.*\nCorrect or remove"):
        fitted(write_planted(tmp_path, "ratings", spoil_one), name)


def test_biases_find_a_strict_user_and_a_poor_item(tmp_path):
    def add_up(tables):
        rows = tables["interactions.parquet"]
        rows["rating"] = np.float32(4 - (rows["user_idx"] % 2) - 1.5 * (rows["item_idx"] % 2))

    _, model, _ = fitted(write_planted(tmp_path, "ratings", add_up), "biases")
    assert predict_pairs(model, torch.tensor([2, 3, 2, 3]), torch.tensor([2, 2, 3, 3])) == pytest.approx(
        [4, 3, 2.5, 1.5], abs=0.05
    )


def test_shrinkage_pulls_a_weight_to_zero_like_so_many_rows():
    # Two items, 1 above and 1 below the mean, each rated by 30 users.
    user, item = torch.arange(30).repeat(2), torch.arange(2).repeat_interleave(30)
    rows = Interactions(torch.arange(60), user, item, 4.0 - 2 * item, torch.ones_like(user), user < 0)
    settings = settings_for("biases", {"shrinkage": 10})
    model = build_model("biases", Features(TASKS["ratings"], 30, 2, 60, 3.0, 2.0, 4.0), settings)
    trainer = Trainer(model, "float32", len(rows))
    for _ in range(300):
        trainer.step(rows, rows.row_id)
    assert model.by_item.tolist() == pytest.approx([30 / 40, -30 / 40], abs=1e-3)


@pytest.mark.parametrize("name", PAIR_MODELS)
def test_test_labels_never_reach_the_model(planted, tmp_path, name):
    def flip_test_labels(tables):
        rows = tables["interactions.parquet"]
        rows["label"] ^= rows["split"] == "test"

    flipped = write_planted(tmp_path, "labels", flip_test_labels)
    np.testing.assert_array_equal(scores_of(flipped, name), scores_of(planted["labels"], name, shared_fit))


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
    assert measure_rows(model, dataset.splits["valid"])["logloss"] == min(losses)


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
    scores = predict_pairs(model, torch.zeros_like(items), items)
    assert (np.sign(scores[:, None] - scores) == np.sign(counts[:, None] - counts)).all()


@pytest.mark.parametrize(
    ("column", "value", "message"), [("label", 1, "all have label 1"), ("split", "train", "no valid rows")]
)
def test_a_dataset_that_cannot_be_evaluated_is_refused(tmp_path, column, value, message):
    folder = write_planted(tmp_path, "labels", lambda tables: tables["interactions.parquet"][column].fill(value))
    with pytest.raises(ModelError, match=message):
        fitted(folder, "gmcf")


def test_newer_formats_are_refused(planted, tmp_path):
    train_and_evaluate(planted["labels"], tmp_path, "popularity", settings_for("popularity", {}))
    dataset = shutil.copytree(planted["labels"], tmp_path / "dataset")
    for file in (tmp_path / "model.json", dataset / "manifest.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match="format version 99"):
        load_model(tmp_path)
    with pytest.raises(ModelError, match="format version 99"):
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
        moved, rows = copy.deepcopy(model).to(device).eval(), dataset.splits["test"]
        # cuDNN gives no gradient of an LSTM that is not in training.
        with torch.backends.cudnn.flags(enabled=False):
            scores = moved(rows.user, rows.item)
        gradients = torch.autograd.grad(scores.mean(), list(moved.parameters()), materialize_grads=True)
        return [tensor.cpu() for tensor in (scores, *gradients)]

    torch.testing.assert_close(scores_and_gradients("cuda"), scores_and_gradients("cpu"), rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", PAIR_MODELS)
def test_training_on_cuda_matches_the_cpu_and_loads_there(planted, tmp_path, name):
    dataset, on_cpu, _ = fitted(planted["labels"], name)
    results = train_and_evaluate(
        planted["labels"], tmp_path, name, quick_settings(name, precision="auto"), "cuda"
    ).results
    test = dataset.splits["test"]
    assert json.loads((tmp_path / "training.json").read_text())["training"]["device"] == "cuda"
    assert results["metrics"]["test"]["auc"] == pytest.approx(measure_rows(on_cpu, test)["auc"], abs=0.03)
    assert measure_rows(load_model(tmp_path), test) == pytest.approx(results["metrics"]["test"], abs=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "task"), UNDER_LIST_TASKS)
def test_lists_are_learned_on_cuda_and_load_on_the_cpu(planted, tmp_path, name, task):
    settings = quick_settings(name, task, precision="auto")
    train_model(planted[task], tmp_path, name, settings, 0, "cuda")
    share = share_ranked_above_other_groups(load_dataset(planted[task], settings), load_model(tmp_path))
    assert share > 0.85 or name in ("popularity", "biases")
