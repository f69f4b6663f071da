"""What a run says beside its metrics, so that a weak or inflated result does not pass as a good one."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import recmill
from recmodels.__main__ import main
from tests.made_up import csv_text, write_folder

QUICK = ("--set", "train.epochs=15", "--set", "train.batch_size=256", "--set", "train.shrinkage=1", "--no-prefect")


def recipe_of(folder, header, rows, settings=""):
    files = {"interactions.csv": csv_text(header, rows), "own.toml": f"extends='custom'\nsource.path='.'\n{settings}"}
    return write_folder(folder / "own", files) / "own.toml"


@pytest.mark.parametrize("target", ["rating", "label"])
@pytest.mark.parametrize("is_noise", [True, False])
def test_a_model_that_is_no_better_than_popularity_warns_in_every_run(cli, tmp_path, target, is_noise):
    rng = np.random.default_rng(0)
    rows = [
        (user, item, rng.integers(2) if is_noise else (user + item) % 2) for user in range(60) for item in range(40)
    ]
    recipe = recipe_of(tmp_path, f"user_id,item_id,{target}", rows)
    for command in (["train", recipe, "--model", "mf", *QUICK],) * 2 + (["evaluate", "own:mf", "--no-prefect"],):
        status, _, err = cli(*command)
        assert (status, "\nWarning: The model is no better than popularity" in f"\n{err}") == (0, is_noise), err


@pytest.mark.parametrize("leaks", [False, True])
def test_sampled_and_inflated_metrics_say_so_wherever_they_are_shown(ok, tmp_path, leaks):
    rows = [(user, (user + step) % 40, step + 1) for user in range(30) for step in range(8)]
    settings = f"split.kind='leave-last-out'\nnegatives.avoid_held_out={json.dumps(leaks)}\ntrain.epochs=1"
    recipe = recipe_of(tmp_path, "user_id,item_id,timestamp", rows, settings)
    (tmp_path / "table.toml").write_text('recipes = ["own/own.toml"]\nrows = [{ model = "mf" }]')
    trained = ok("train", recipe, "--model", "mf", "--json")
    benchmark = Path(ok("benchmark", tmp_path / "table.toml", "--no-prefect", "--json")["path"])
    texts = [json.dumps(trained), ok("train", recipe, "--model", "mf"), ok("evaluate", "own:mf")]
    texts += [(benchmark / f"results.{suffix}").read_text() for suffix in ("md", "tex", "csv", "json")]
    texts += [recmill.report(folder, out=tmp_path / "page.html").read_text() for folder in (trained["path"], benchmark)]
    for text in texts:
        assert "over sampled candidates: 50" in text
        assert "2.0 on average" in text
        assert ("These metrics are inflated" in text) == leaks
    assert "over sampled candidates" in ok("ls")
    assert trained["breakdown"]["valid_catalogue"].get("inflated", False) == leaks
    assert "for all users with a relevant test item (30)" in trained["notes"]["catalogue"]
    sample = ok("evaluate", "own:mf", "--set", "train.catalogue_users=7")
    assert "a sample of 7 of the 30 users" in sample


def test_a_prepared_dataset_keeps_its_recipes_floors(cli, shop, tmp_path):
    dataset = recmill.prepare(shop, settings={"latest.max_rmse": 0.1}, data_dir=tmp_path)
    with pytest.raises(recmill.RecmillError, match=r"latest\.max_rmse is 0\.1"):
        recmill.train(dataset, model="popularity", data_dir=tmp_path)
    command = ("train", dataset.path, "--model", "popularity", "--no-prefect")
    assert [cli(*command, *more)[0] for more in ([], ["--set", "latest.max_rmse=9"])] == [2, 0]
    assert "latest.max_mae is 0.2" in cli(*command, "--set", "latest.max_rmse=9", "--set", "latest.max_mae=0.2")[2]


def fail_on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize(
    ("allocate", "message"),
    [
        (lambda: torch.empty(1 << 60, dtype=torch.uint8), f"This machine ran out of memory when {1 << 60} bytes more"),
        (lambda: np.empty(1 << 60, np.uint8), "This machine ran out of memory when 1.00 EiB more"),
        (fail_on_a_gpu, "The GPU ran out of memory when 2.00 GiB more"),
    ],
)
def test_running_out_of_memory_is_a_clear_error(cli, ok, shop, tmp_path, monkeypatch, capsys, allocate, message):
    monkeypatch.setattr("recmodels.training.trainer.Trainer.train_epoch", lambda *_: allocate())
    status, _, err = cli("train", shop, "--model", "mf", "--no-prefect")
    assert (status, f"Error: {message}" in err) == (2, True), err
    assert main([ok("path", "shop"), "--model", "mf", "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
