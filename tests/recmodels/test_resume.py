"""Resuming from a checkpoint, and refitting on all rows."""

import io
import json

import numpy as np
import pytest
import torch

from recmodels.__main__ import main
from recmodels.data.dataset import load_dataset
from recmodels.serving.ranking import predict_pairs
from recmodels.training.trainer import Trainer
from tests.recmodels.planted import (
    first_list_tasks,
    fit,
    load_model,
    networks_for,
    quick_settings,
    train_and_evaluate,
    write_planted,
)


@pytest.fixture
def epochs(monkeypatch):
    """Record each epoch's number in `run`, and interrupt training once that holds `until` of them."""

    def recorded(trainer, number, *arguments):
        if len(recorded.run) == recorded.until:
            recorded.until = None
            raise KeyboardInterrupt
        recorded.run.append(number)
        return epoch(trainer, number, *arguments)

    epoch, recorded.run, recorded.until = Trainer._run_epoch, [], None
    monkeypatch.setattr(Trainer, "_run_epoch", recorded)
    return recorded


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, "ratings") for name in networks_for("ratings")]
    + [("hinsage", "ranking")]
    + [(name, task) for name, task in first_list_tasks().items() if name in networks_for(task)],
)
def test_a_resumed_run_ends_with_the_weights_of_an_uninterrupted_one(planted, tmp_path, epochs, name, task):
    settings = quick_settings(name, task, epochs=2, batch_size=400)
    arguments = (load_dataset(planted[task], settings), name, settings, 0)
    epochs.until = 1
    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, tmp_path)
    resumed, resumed_history = fit(*arguments, tmp_path)
    assert epochs.run == [1, 2]
    uninterrupted, history = fit(*arguments)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    assert resumed_history == history


def test_the_best_epoch_and_the_patience_survive_an_interruption(planted, tmp_path, epochs):
    settings = quick_settings("biases", epochs=100, batch_size=16, patience=3)
    arguments = (load_dataset(planted["ratings"], settings), "biases", settings, 0)
    uninterrupted, history = fit(*arguments)
    assert len(epochs.run) == history["best_epoch"] + 3
    epochs.until = 2 * len(epochs.run) - 1
    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, tmp_path)
    resumed, resumed_history = fit(*arguments, tmp_path)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    assert resumed_history == history


@pytest.mark.parametrize(("change", "run"), [([], [1, 2, 3]), (["--set", "seed=1"], [1, 2, 1, 2, 3])])
def test_on_a_bare_node_only_the_same_command_resumes(planted, tmp_path, epochs, change, run):
    command = [str(planted["labels"]), "--model", "mf", "--out", str(tmp_path / "model"), "--set", "train.epochs=3"]
    epochs.until = 2
    with pytest.raises(KeyboardInterrupt):
        main(command)
    assert main([*command, *change]) == 0
    assert epochs.run == run
    assert len(list(tmp_path.iterdir())) == 1 + bool(change)


def flip_a_bit_of_the_generator(content):
    position = content.index(torch.load(io.BytesIO(content))["generators"]["cpu"].numpy().tobytes()) + 100
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


@pytest.mark.parametrize("damage", [lambda content: content[:5000], flip_a_bit_of_the_generator])
def test_a_damaged_checkpoint_is_ignored(planted, tmp_path, epochs, damage):
    settings = quick_settings("mf", epochs=1)
    arguments = (load_dataset(planted["ratings"], settings), "mf", settings, 0, tmp_path)
    fit(*arguments)
    (tmp_path / "epoch.pt").write_bytes(damage((tmp_path / "epoch.pt").read_bytes()))
    fit(*arguments)
    assert epochs.run == [1, 1]


@pytest.mark.parametrize("name", ["mf", "popularity", "autorec", "hybrid"])
def test_a_refit_knows_the_held_out_rows_and_reports_the_first_fits_metrics(tmp_path, name):
    def hold_out_a_poor_item(tables):
        rows = tables["interactions.parquet"]
        rows["split"][rows["item_idx"] == 7], rows["rating"][rows["item_idx"] == 7] = "test", 1

    folder, results, scores = write_planted(tmp_path, "ratings", hold_out_a_poor_item), {}, {}
    for refit in (False, True):
        (out := tmp_path / str(refit)).mkdir()
        results[refit] = train_and_evaluate(
            folder, out, name, quick_settings(name, epochs=8, refit=refit, default_rating=3), "cpu"
        ).results
        scores[refit] = np.mean(predict_pairs(load_model(out), torch.arange(40), torch.full((40,), 7)))
    assert scores[True] < scores[False] - 0.5
    assert results[True] == results[False]
    logs = json.loads((tmp_path / "True/training.json").read_text())
    assert logs["refit"].get("best_epoch") == logs["training"].get("best_epoch")
    assert json.loads((tmp_path / "True/model.json").read_text())["features"]["n_train"] == 1200
