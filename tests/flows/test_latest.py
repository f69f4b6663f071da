import errno
import json
from pathlib import Path

import pytest

from flows.jobs.train import TrainJob
from flows.runtime.launch import launch
from flows.runtime.request import make_request
from tests.made_up import shop_csv


def test_latest_moves_and_the_older_dataset_stays_as_it_was(ok, shop, tmp_path):
    first = Path(ok("prepare", shop))
    assert ok("path", "shop") == ok("path", shop) == str(first)
    before = {file: file.read_bytes() for file in first.iterdir()}
    shop.with_name("interactions.csv").write_text(shop_csv(users=31))
    second = ok("prepare", shop)
    assert ok("path", "shop") == second != str(first)
    assert {file: file.read_bytes() for file in first.iterdir()} == before


def test_a_failed_audit_leaves_latest(cli, ok, shop):
    first = ok("prepare", shop, "--set", "audit.min_rows=300")
    shop.with_name("interactions.csv").write_text(shop_csv(users=20))
    assert cli("prepare", shop, "--set", "audit.min_rows=300", "--no-prefect")[0] == 2
    assert ok("path", "shop") == first


@pytest.mark.parametrize(
    ("floor", "message"), [("max_rmse=0.1", "latest.max_rmse is 0.1"), ("min_auc=0.1", "not apply")]
)
def test_a_model_under_the_floor_does_not_become_latest_but_its_dataset_does(cli, ok, shop, floor, message):
    first = ok("train", shop, "--model", "biases", "--set", "latest.max_rmse=2", "--json")
    shop.with_name("interactions.csv").write_text(shop_csv(users=31))
    status, _, err = cli("train", shop, "--model", "biases", "--set", f"latest.{floor}", "--no-prefect")
    assert (status, message in err) == (2, True)
    assert ok("path", "shop:biases") == ok("path", "shop", "--model", "biases") == first["path"]
    assert ok("path", "shop") != first["dataset"]


def test_an_experiment_does_not_move_a_schedules_name(ok, shop, tmp_path):
    nightly = launch(TrainJob(make_request(shop, "biases", is_scheduled=True)), prefect=False)
    ok("train", shop, "--model", "biases", "--set", "seed=1")
    ok("train", shop, "--model", "biases", "--set", "train.epochs=2")
    assert (ok("path", "shop"), ok("path", "shop:biases")) == (str(nightly.dataset), str(nightly.path))
    shop.with_name("interactions.csv").write_text(shop_csv(users=31))
    assert ok("prepare", shop) == ok("path", "shop") != str(nightly.dataset)
    assert ok("prepare", shop, "--set", "seed=1") != ok("path", "shop")


def test_a_name_is_not_inherited_and_cannot_leave_the_store(cli, ok, shop):
    shop.write_text(shop.read_text() + "latest.name = 'store'\n")
    (child := shop.with_name("my test.toml")).write_text("extends = 'recipe.toml'\nseed = 3\n")
    assert ok("prepare", shop, child).split() == [ok("path", "store"), ok("path", "my-test")]
    assert "letters, digits" in cli("prepare", shop, "--set", "latest.name=../x")[2]
    status, _, err = cli("path", "stor")
    assert (status, "Names here: my-test, store" in err) == (2, True)


def test_a_store_that_cannot_be_written_still_answers(cli, ok, shop, monkeypatch):
    first = ok("prepare", shop)
    ok("prepare", shop, "--set", "seed=1")

    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    assert ok("prepare", shop) == first
    status, _, err = cli("prepare", shop, "--set", "seed=2", "--no-prefect")
    assert (status, "Read-only file system" in err) == (2, True)


def test_a_newer_name_is_refused(cli, ok, shop, tmp_path):
    ok("prepare", shop)
    (tmp_path / "data/processed/latest/shop/dataset.json").write_text(json.dumps({"format_version": 2}))
    assert "format version 2" in cli("path", "shop")[2]
