import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import recmill
from flows.jobs.nightly import fresh_defaults
from flows.jobs.train import TrainJob
from flows.runtime.request import make_request
from pipeline.config.recipe_file import load_recipe
from recmodels.data.dataset import load_dataset
from recmodels.evaluation.comparison import Comparer
from recmodels.settings import Settings
from tests.flows.nights import BACKWARDS, MODEL, N_ITEMS, N_TASTES, Shop, rename_items
from tests.made_up import flip_a_byte, manifest

NAME = f"shop:{MODEL}"
LATEST = {"split.kind": "latest", "split.test": 0}


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-night")
    shop = Shop(folder)
    shop.write(*range(12))
    return folder, recmill.nightly(shop.recipe, model=MODEL, data_dir=folder / "data")


@pytest.fixture
def shop(first_night, tmp_path, monkeypatch):
    """A shop with twelve days in its log, and a model of them in service."""
    shop = Shop(tmp_path)
    shutil.copytree(first_night[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("RECMILL_DATA_DIR", str(tmp_path / "data"))
    return shop


def promotion_of(shop, settings=None, model=MODEL, run=recmill.nightly):
    try:
        return run(shop.recipe, model=model, settings=settings).promotion
    except recmill.NotPromotedError as error:
        return pickle.loads(pickle.dumps(error)).result.promotion


def verdicts(promotion):
    return {found["against"]: found["verdict"] for found in promotion.comparisons}


def test_the_model_is_measured_on_the_latest_days_and_then_learns_them(first_night):
    trained = first_night[1]
    assert manifest(recmill.open_dataset(trained.dataset))["splits"] == {"train": 2000, "valid": 400, "test": 0}
    assert (trained.path / "before_refit").is_dir()
    assert (trained.promotion.status, verdicts(trained.promotion)) == ("promoted", {"recent popularity": "better"})
    # Every user has a history, so the gate measures just what evaluation does.
    assert trained.promotion.comparisons[0]["model"] == pytest.approx(trained.metrics["valid"]["ndcg@10"])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, LATEST | {"train.refit": True}),
        ({"task": "next-item", "split.test": 0, "train.refit": False}, {"split.kind": "latest"}),
        ({"split.valid_days": 3}, {"split.test": 0, "train.refit": True}),
        ({"split.kind": "user-ratio", "split.test": 0.1}, {"train.refit": True}),
        ({"task": "auto", "latest.fresh": True}, LATEST | {"train.refit": True}),
        ({"latest.fresh": False}, {}),
        ({"task": "auto"}, {}),
        ({"task": "labels"}, {}),
    ],
)
def test_the_recipes_own_settings_win_over_the_defaults(given, expected):
    assert fresh_defaults(load_recipe("custom", {"task": "ranking"} | given), has_model=True) == expected


def test_a_random_model_is_rejected_with_nothing_in_service_and_can_be_promoted_by_hand(cli, ok, shop, tmp_path):
    settings = ("--set", "train.broken=1", "--set", "latest.name=new", "--recommend", tmp_path / "top.csv")
    status, out, err = cli("nightly", shop.recipe, "--model", MODEL, *settings, "--no-prefect")
    assert (status, (tmp_path / "top.csv").exists()) == (2, False)
    assert "Error: The model is no better than a random ranking" in err
    assert f"Warning: No lists are written, because new:{MODEL} has no model in service." in err
    assert "the gate: against" in out
    ok(*err.rpartition("all the same: recmill ")[2].split())
    assert f"Model:   {ok('path', f'new:{MODEL}')}" in out


def test_a_worse_model_on_the_same_rows_is_rejected_and_a_rerun_imports_no_torch(shop, first_night, tmp_path):
    promotion = promotion_of(shop, {"train.broken": 0.3})
    assert (promotion.status, promotion.in_service.name) == ("rejected", first_night[1].path.name)
    assert list(verdicts(promotion).values()) == ["better", "too small to tell", "worse"]
    assert "too small to tell" in promotion.warnings[0]
    assert promotion_of(shop, {"train.broken": 0.3, "latest.tolerance": 0.5}).status == "promoted"
    recmill.Store().rollback(NAME, to=first_night[1].path.name, lift=True)

    script = "import sys; from flows.cli.app import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    arguments = ["nightly", shop.recipe, "--model", MODEL, "--set", "train.broken=0.3", "--json"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert (done.returncode, '"status": "rejected"' in done.stdout) == (2, True), done.stderr


def test_a_lead_that_comes_only_from_the_refit_holds_no_model_back(shop):
    """Each taste gets a new item on day 12, which only a refit learns. The other users buy it on day 13."""

    def new_items(day):
        buyers = shop.rows(day).filter(pl.col("user_id") // N_TASTES % 2 == day % 2)
        return buyers.with_columns(item_id=N_ITEMS + pl.col("user_id") % N_TASTES)

    shop.write(12, change=lambda rows: pl.concat([rows, new_items(12)]))
    promotion_of(shop, {"split.valid_days": 4})
    shop.write(13, change=lambda rows: pl.concat([rows, new_items(13)]))
    promotion = promotion_of(shop, {"split.valid_days": 4})
    assert (promotion.status, verdicts(promotion)["the model in service"]) == ("promoted", "worse")


def test_a_log_whose_ids_were_all_swapped_is_rejected_though_its_model_predicts_it_well(shop):
    shop.write(*range(13), change=rename_items)
    promotion = promotion_of(shop)
    assert (promotion.status, promotion.is_data_suspect) == ("rejected", True)
    assert verdicts(promotion) == {"recent popularity": "better"}
    assert promotion.reasons[0].startswith("The past has changed")


def test_a_change_that_lasts_is_taken_to_be_real(shop):
    shop.write(12, change=rename_items)
    assert promotion_of(shop).reasons[0].startswith("The newest rows are unlike")
    shop.write(*range(13, 20), change=rename_items)
    assert promotion_of(shop).status == "promoted"


def test_a_log_that_drops_its_oldest_days_is_no_changed_past(shop):
    for file in sorted(shop.log.iterdir())[:5]:
        file.unlink()
    shop.write(12, 13, 14)
    assert not promotion_of(shop).is_data_suspect


def test_train_is_gated_if_the_recipe_asks_or_the_name_is_a_schedules(shop):
    settings = LATEST | {"train.refit": True}
    # The schedule owns the name for the settings of another folder, from which the store was copied.
    assert promotion_of(shop).status == "unchanged"
    shop.write(*range(13), change=rename_items)
    assert promotion_of(shop, settings, run=recmill.train).status == "rejected"
    assert promotion_of(shop, {"train.broken": 1}, run=recmill.train).status == "reserved"
    own = settings | {"train.broken": 1, "latest.name": "own"}
    assert promotion_of(shop, own | {"latest.gate": True}, run=recmill.train).status == "rejected"
    assert promotion_of(shop, own, run=recmill.train).status == "promoted"


def test_a_damaged_model_in_service_can_be_replaced_and_a_damaged_verdict_is_repaired(ok, shop, tmp_path):
    flip_a_byte(Path(ok("path", NAME)) / "weights.npz")
    shop.write(12)
    before = set((tmp_path / "data/processed/gate").iterdir())
    promotion = promotion_of(shop)
    assert (promotion.status, "The model in service is not compared" in promotion.warnings[0]) == ("promoted", True)
    [verdict] = set((tmp_path / "data/processed/gate").iterdir()) - before
    (verdict / "manifest.json").write_text("{")
    assert str(verdict) not in recmill.Store().verify(repair=True)["not_repaired"]
    assert "recent popularity" in (verdict / "manifest.json").read_text()


def test_without_times_the_models_are_compared_on_the_pairs_that_are_new(shop, caplog):
    shop.write(*range(12), change=lambda rows: rows.drop("timestamp"))
    assert promotion_of(shop).status == "promoted"
    assert "they are split by user-ratio" in caplog.text
    shop.write(12, 13, change=lambda rows: rows.drop("timestamp"))
    promotion = promotion_of(shop, {"train.broken": 0.5})
    assert list(verdicts(promotion).values()) == ["better", "worse", "worse"]


@pytest.mark.parametrize(
    ("settings", "metric"), [({"task": "ratings", "latest.fresh": True}, "rmse"), ({"task": "labels"}, "ndcg@10")]
)
def test_ratings_and_labels_are_gated_where_the_recipe_asks(shop, settings, metric):
    def rated(rows):
        return rows.with_columns(rating=5 - pl.col("item_id") % 2)

    settings = settings | {"latest.gate": True, "train.catalogue_users": 0}
    shop.write(*range(12), change=rated)
    assert promotion_of(shop, settings, "popularity").status == "promoted"
    shop.write(12, 13, change=rated)
    promotion = promotion_of(shop, settings, BACKWARDS)
    assert (promotion.status, promotion.comparisons[0]["metric"]) == ("rejected", metric)
    promotion = promotion_of(shop, settings, "popularity")
    assert (promotion.status, promotion.comparisons[1]["users"] >= 20) == ("promoted", True)


@pytest.mark.parametrize(
    ("own", "expected"),
    [([0.3, 0.5], "worse"), ([0.48, 0.48], "not worse"), ([0.6, 0.7], "better"), ([0.0, 0.8], "too small to tell")],
)
def test_only_a_loss_beyond_both_noise_and_tolerance_is_worse(first_night, own, expected):
    comparer = Comparer(load_dataset(first_night[1].dataset, Settings()), tolerance=None)
    values = {"ndcg@10": np.tile(own, 10)}
    assert comparer.compare("", values, {"ndcg@10": np.full(20, 0.5)}).verdict == expected


def test_a_floor_bounds_any_metric(cli, shop, first_night):
    recall = first_night[1].metrics["valid"]["recall@20"]
    assert promotion_of(shop, {"latest.min.recall@20": recall}).status == "promoted"
    with shop.recipe.open("a") as recipe:
        recipe.write('[latest]\nmax = {"Recall@20" = 0.1}\nmin = {"coverage@10" = 1.5}\n')
    promotion = promotion_of(shop)
    assert (
        promotion.reasons[1]
        == f"The recall@20 of the validation rows is {recall:.4f}, and latest.max.Recall@20 is 0.1."
    )
    assert "## Promotion: rejected" in summary_of(shop, promotion, first_night[1])
    dataset = recmill.Store().path("shop")
    status, _, err = cli("train", dataset, "--model", MODEL, "--set", "latest.max.Recall@20=1", "--no-prefect")
    assert (status, "latest.min.coverage@10 is 1.5" in err, "Recall@20 is" in err) == (2, True, False)


def summary_of(shop, promotion, trained):
    return TrainJob(make_request(shop.recipe, MODEL)).summary(
        recmill.Trained(**vars(trained) | {"promotion": promotion})
    )


@pytest.mark.parametrize(
    ("floor", "remedy"),
    [("min.ndgc@10", "Correct or remove it"), ("min.recall@50", "train.cutoffs=50"), ("min_auc", "has ndcg@10")],
)
def test_a_floor_on_an_unknown_metric_is_refused_before_anything_is_built(tmp_path, floor, remedy):
    (shop := Shop(tmp_path)).write(0)
    with pytest.raises(recmill.RecmillError, match=remedy):
        recmill.train(shop.recipe, model=MODEL, settings={f"latest.{floor}": 0.1}, data_dir=tmp_path / "data")
    assert not (tmp_path / "data").exists()
