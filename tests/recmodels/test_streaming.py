"""Training on a dataset that is streamed. The same dataset in memory is the oracle."""

import errno
import json
import tempfile
from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from recmodels.data import streaming
from recmodels.data.dataset import load_dataset
from recmodels.data.shuffle_file import ShuffleFile
from recmodels.data.streaming import open_streamed_dataset
from recmodels.errors import ModelError
from recmodels.evaluation.evaluate import evaluate_recommender
from recmodels.models.pairs import PairRecommender
from recmodels.registry import find_class
from recmodels.settings import Settings
from recmodels.training.fit import open_for_training
from recmodels.training.trainer import Trainer
from tests.recmodels.planted import fit, load_model, networks_for, quick_settings, train_and_evaluate, write_planted


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    # A planted user has 30 rows, so most chunks end within one.
    monkeypatch.setattr(streaming, "BUFFER_ROWS", 100)


def triples(rows):
    return Counter(zip(rows.user.tolist(), rows.item.tolist(), rows.target.tolist(), strict=True))


def test_each_buffer_has_its_share_of_every_part_of_the_file_and_changes_with_the_epoch():
    file = ShuffleFile([("row", "int32")], 1000, np.random.default_rng(0))
    file.append({"row": np.arange(10_000)}, np.ones(10_000, int))
    first, second = ([rows["row"] for rows in file.buffers([500] * 20, np.random.default_rng(n))] for n in (1, 2))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(10_000))
    assert all(np.bincount(rows // 1000).tolist() == [50] * 10 for rows in first)
    # Under a full shuffle, a user with 100 neighbouring rows would be in 19.9 of the 20 buffers.
    assert np.mean([len(set(rows // 100)) for rows in first]) / 100 * 20 > 19.7
    assert max(len(np.intersect1d(first[0], rows)) for rows in second) < 250


def test_a_full_disk_is_explained(monkeypatch):
    def refuse(content):
        raise OSError(errno.ENOSPC, "No space left on device")

    with tempfile.NamedTemporaryFile() as full:
        full.write = refuse
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda: full)
        with pytest.raises(ModelError, match=r"No space(.|\n)*TMPDIR"):
            ShuffleFile([("row", "int32")], 10, None).append({"row": np.arange(3)}, np.ones(3, int))


@pytest.mark.parametrize("task", ["labels", "ratings"])
def test_the_stream_and_its_statistics_are_those_of_the_loaded_rows_in_a_refit_too(tmp_path, monkeypatch, task):
    def vary(tables):
        rows, rng = tables["interactions.parquet"], np.random.default_rng(0)
        # Some pairs are now both a drawn negative and a positive, and users differ in their mean rating.
        rows["item_idx"] = rng.integers(30, size=1200)
        if task == "ratings":
            rows["rating"] = np.float32(rng.integers(4, size=1200) / 2 + rows["user_idx"] // 5)

    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 300)
    folder = write_planted(tmp_path, task, vary)
    first = load_dataset(folder, Settings()), open_streamed_dataset(folder, Settings())
    for loaded, streamed in (first, [dataset.with_all_rows_in_training() for dataset in first]):
        assert sum(map(triples, streamed.stream.chunks()), Counter()) == triples(loaded.splits["train"])
        for name in ("n_train", "target_mean", "target_min", "target_max", "target_unit"):
            assert getattr(streamed.features, name) == pytest.approx(getattr(loaded.features, name))
        torch.testing.assert_close(vars(streamed.item_totals()), vars(loaded.item_totals()))
        users = first[1].splits["train"].user.unique()
        assert len(users) == 10
        for name, rows in loaded.splits.items():
            assert triples(streamed.splits[name]) == triples(rows.select(torch.isin(rows.user, users)))


def test_an_epoch_has_every_row_as_often_as_it_counts_in_full_batches(tmp_path, monkeypatch):
    def oversample(tables):
        tables["interactions.parquet"]["repeat"][:20] = 30

    def recorded(model, rows, batch):
        batches.append(rows.select(batch))
        return loss(model, rows, batch)

    folder, batches, loss = write_planted(tmp_path, "ratings", oversample), [], PairRecommender.training_loss
    monkeypatch.setattr(PairRecommender, "training_loss", recorded)
    settings = quick_settings("biases", epochs=1, batch_size=32)
    fit(open_streamed_dataset(folder, settings), "biases", settings)
    train = load_dataset(folder, settings).splits["train"]
    assert sum(map(triples, batches), Counter()) == triples(train.select(torch.repeat_interleave(train.repeat)))
    assert {len(batch) for batch in batches[:-1]} == {32}


@pytest.mark.parametrize(("name", "task"), [("mf", "ratings"), ("bpr", "ranking")])
def test_a_resumed_stream_ends_with_the_weights_of_an_uninterrupted_one(planted, tmp_path, monkeypatch, name, task):
    def interrupted(trainer, number, *arguments):
        if number == 2:
            raise KeyboardInterrupt
        return run_epoch(trainer, number, *arguments)

    settings, run_epoch = quick_settings(name, task, epochs=2), Trainer._run_epoch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Trainer, "_run_epoch", interrupted)
        fit(open_streamed_dataset(planted[task], settings), name, settings, 0, tmp_path)
    assert (tmp_path / "epoch.pt").exists()
    (resumed, resumed_log), (whole, log) = (
        fit(open_streamed_dataset(planted[task], settings), name, settings, 0, folder) for folder in (tmp_path, None)
    )
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert resumed_log == log


@pytest.mark.parametrize("name", ["deepfm", "gmcf"])
def test_steps_with_fixed_shapes_follow_the_stream(planted, name):
    losses = []
    for step in ("ragged", "fixed"):
        settings = quick_settings(name, epochs=1, step=step, batch_size=100)
        (epoch,) = fit(open_streamed_dataset(planted["labels"], settings), name, settings)[1]["epochs"]
        losses.append([epoch["train_loss"], epoch["valid"]["logloss"]])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize("task", ["labels", "ranking"])
def test_with_all_users_in_the_sample_the_evaluation_is_that_of_the_loaded_rows(planted, tmp_path, task):
    settings = quick_settings("mf", task, epochs=2, stream_above=0)
    streamed = train_and_evaluate(planted[task], tmp_path, "mf", settings)
    log = json.loads((tmp_path / "training.json").read_text())["training"]
    assert log["streamed_from_disk"]
    loaded = evaluate_recommender(load_model(tmp_path), load_dataset(planted[task], settings), settings, 0, log)
    assert streamed.results == loaded.results
    assert streamed.predictions == loaded.predictions


def test_a_sample_is_named_and_its_baseline_and_cold_items_come_from_all_rows(planted, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 30)
    settings = quick_settings("mf", epochs=1, stream_above=0, refit=True, refit_before_test=True)
    evaluation = train_and_evaluate(planted["ratings"], tmp_path, "mf", settings)
    assert evaluation.results["notes"]["held_out"].startswith("Only a fixed sample of 1 of the 40 users")
    assert json.loads((tmp_path / "model.json").read_text())["features"]["n_train"] == 1200
    # The one user's own training rows have none of their test items.
    assert "cold" not in evaluation.results["breakdown"]
    learned = load_dataset(planted["ratings"], settings).with_validation_rows_in_training()
    test = evaluation.predictions.to_pydict()
    scores = fit(learned, "popularity", Settings())[0].by_item[test["item_idx"]]
    error = float((scores - torch.tensor(test["rating"])).abs().mean())
    assert evaluation.results["popularity"]["test"]["mae"] == pytest.approx(error)


def test_only_a_dataset_above_the_limit_is_streamed_and_only_for_a_model_that_can(planted, caplog):
    def is_streamed(name, limit):
        dataset = open_for_training(planted["labels"], find_class(name), quick_settings(name, stream_above=limit))
        return isinstance(dataset, streaming.StreamedDataset)

    assert [is_streamed("mf", 1200), is_streamed("mf", 1199), is_streamed("autorec", 0)] == [False, True, False]
    assert "all 1,200 rows are loaded" in caplog.text
    classes = {name: find_class(name, "ranking") for name in networks_for("ranking")}
    can_stream = {name for name, found in classes.items() if issubclass(found, PairRecommender) and found.can_stream()}
    assert can_stream == {
        *("mf", "bpr", "biases", "neumf", "ncf-mlp", "gmcf", "trsdl"),
        *("fm", "afm", "nfm", "wide-deep", "deepfm", "autoint", "fignn", "l0-sign"),
    }


@pytest.mark.parametrize("row_group_size", [7, 450])
def test_the_row_groups_change_no_chunk(planted, tmp_path, row_group_size):
    table = pq.read_table(planted["labels"] / "interactions.parquet")
    pq.write_table(table, tmp_path / "interactions.parquet", row_group_size=row_group_size)
    assert list(streaming.read_user_chunks(tmp_path, 100)) == list(streaming.read_user_chunks(planted["labels"], 100))


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("user_idx", lambda users: users[::-1], "not in the order of its users"),
        ("split", lambda splits: np.where(splits == "valid", "train", splits), "has no valid rows"),
        ("split", lambda splits: np.where(splits == "train", "test", splits), "has no train rows"),
        ("split", lambda splits: ["valid", *np.where(splits == "valid", "train", splits)[1:]], "So few users"),
        ("label", np.ones_like, "all have label 1"),
    ],
)
def test_a_dataset_that_cannot_be_streamed_is_refused(tmp_path, monkeypatch, column, change, message):
    def spoil(tables):
        tables["interactions.parquet"][column] = change(tables["interactions.parquet"][column])

    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 60)
    with pytest.raises(ModelError, match=message):
        open_streamed_dataset(write_planted(tmp_path, "labels", spoil), Settings())
