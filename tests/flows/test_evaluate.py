"""Evaluation as a stage of its own, and which dataset a cached model belongs to."""

import json

import polars as pl
import pytest

import recmill
from tests.made_up import built, csv_text, shop_csv, table


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_command_reports_what_training_did(ok, shop):
    trained, evaluated = ok("train", shop, "--model", "mf", "--json"), ok("evaluate", "shop:mf", "--json")
    assert (evaluated["metrics"], evaluated["breakdown"]) == (trained["metrics"], trained["breakdown"])
    assert [stage["status"] for stage in evaluated["stages"]] == ["cached"]


def test_a_mended_metric_is_computed_again_without_training(shop, monkeypatch):
    before = recmill.train(shop, model="mf")
    monkeypatch.setattr("flows.runtime.model_stages.EVALUATE_VERSION", 1000)
    monkeypatch.setattr("recmodels.evaluation.metrics.Metric.overall", lambda *_: 0.25)
    assert recmill.evaluate(before).metrics["test"]["rmse"] == 0.25
    after = recmill.train(shop, model="mf")
    assert built(after) == {"model"}
    assert recmill.load_model("shop:mf").metrics["test"]["rmse"] == 0.25


def test_a_refitted_model_is_measured_as_it_was_before_the_refit(shop):
    settings = {"train.epochs": 20, "train.precision": "float32"}
    plain = recmill.train(shop, model="mf", settings=settings)
    refitted = recmill.train(shop, model="mf", settings=settings | {"train.refit": True})
    again = recmill.evaluate(refitted, settings={"train.catalogue_users": 7})
    assert built(again) == {"evaluate"}
    assert again.metrics == refitted.metrics == plain.metrics
    assert recmill.load_model(refitted).score([0], [0]) != recmill.load_model(plain).score([0], [0])


def test_on_another_dataset_only_rows_that_are_new_to_the_model_count(shop, caplog):
    trained = recmill.train(shop, model="biases")
    shop.with_name("interactions.csv").write_text(shop_csv(users=33))
    other = recmill.prepare(shop, settings={"seed": 1})
    predictions = table(recmill.evaluate(trained, dataset=other), "predictions")
    own_test_rows = recmill.open_dataset(trained.dataset).polars().filter(split="test")
    assert 0 < predictions.height == predictions.join(own_test_rows, on=["user_idx", "item_idx"]).height
    assert "were used in its training" in caplog.text


def test_a_cached_model_moves_to_a_dataset_that_changed_in_tables_that_it_does_not_read(shop, tmp_path):
    def train_with(regions):
        shop.with_name("users.csv").write_text(csv_text("user_id,region", ((n, regions[n % 2]) for n in range(30))))
        return recmill.train(shop, model="mf")

    old, new = train_with(["north", "south"]), train_with(["east", "west"])
    assert "train" not in built(new)
    assert json.loads((new.path / "model.json").read_text())["dataset_key"] == new.dataset.name != old.dataset.name
    assert recmill.load_model("shop:mf").recommend_new_user(attributes={"region": "east"}).height == 10
    assert old.dataset.name not in recmill.report("shop:mf").read_text()
    recmill.Store().push("shop:mf", tmp_path / "shared")
    [pushed] = (tmp_path / "shared/dataset").iterdir()
    assert "east" in pl.read_parquet(pushed / "user_attributes.parquet")["value"]


def test_a_later_repeat_counts_on_another_dataset_if_repeats_are_allowed(tmp_path):
    settings = {"task": "ranking", "events.repeats": True, "split.valid_days": 1, "split.test": 0}
    for name, days in (("old", (1, 2)), ("new", (1, 2, 3))):
        lines = [f"{user},{item},2024-01-0{day}\n" for day in days for user, item in ("ax", "bx", "cy")]
        (tmp_path / f"{name}.csv").write_text("user,item,date\n" + "".join(lines))
    model = recmill.train("custom", model="popularity", source="old.csv", settings=settings)
    evaluated = recmill.evaluate(model, dataset=recmill.prepare("custom", source="new.csv", settings=settings))
    assert evaluated.metrics["valid"]["mrr@10"] == pytest.approx((1 + 1 + 1 / 2) / 3)
