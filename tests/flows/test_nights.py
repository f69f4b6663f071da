"""A replay of a synthetic shop's nights, good and bad, which checks the lists that are served after each."""

import json
from datetime import timedelta
from pathlib import Path

import polars as pl

from tests.flows.nights import FIRST_DAY, MODEL, N_TASTES, N_USERS, Shop, shuffle_items

NAME, TOP = f"shop:{MODEL}", 3


def test_the_served_lists_are_right_after_each_night(cli, ok, tmp_path, monkeypatch):
    shop, file = Shop(tmp_path, "audit.max_age_hours = 24\n"), tmp_path / "top.parquet"

    def night(day):
        """Run at three in the morning after a day. Return the exit status, the result and the messages."""
        monkeypatch.setenv("RECMILL_NOW", f"{FIRST_DAY + timedelta(day + 1)}T03:00")
        options = ("--model", MODEL, "--recommend", file, "--top", TOP, "--json", "--no-prefect")
        status, out, err = cli("nightly", shop.recipe, *options)
        return status, json.loads(out or "{}"), err

    def assert_served(model, learned_days, history_days):
        """The lists are those of a model of some days, for the histories of others, as worked out here by hand."""
        lists = pl.read_parquet(file)
        assert ok("path", NAME) == model["path"]
        assert lists.height == N_USERS * TOP
        assert (lists["user_id"].cast(int) % N_TASTES == lists["item_id"].cast(int) % N_TASTES).all()
        learned, history = (shop.matrix(days) for days in (learned_days, history_days))
        scores = history @ learned.T @ learned - 1e9 * history
        users, items = (lists[name].cast(int).to_numpy() for name in ("user_id", "item_id"))
        assert (lists["score"].to_numpy() == scores[users, items]).all()
        scores.sort()
        assert (lists["score"].to_numpy() == scores[users, -lists["rank"].to_numpy()]).all()

    # The first night serves a model that has learned the latest day.
    shop.write(*range(10))
    status, first, _ = night(9)
    assert (status, first["promotion"]["status"]) == (0, "promoted")
    assert_served(first, range(10), range(10))

    # The export of day 10 is empty.
    shop.write(10, change=lambda rows: rows.clear())
    status, _, err = night(10)
    assert (status, "The audit failed" in err) == (2, True)
    assert_served(first, range(10), range(10))

    shop.write(11)
    status, without_day_10, _ = night(11)
    assert status == 0
    assert_served(without_day_10, [*range(10), 11], [*range(10), 11])

    # It comes two days late, with day 12.
    shop.write(10, 12)
    status, with_late_file, _ = night(12)
    assert status == 0
    assert_served(with_late_file, range(13), range(13))

    # The export gains a column.
    shop.write(13, change=lambda rows: rows.with_columns(channel=pl.lit("app")))
    status, with_new_column, _ = night(13)
    assert status == 0
    assert_served(with_new_column, range(14), range(14))

    # A broken join gives each row of day 14 the item of another. Neither the model nor the histories take them in.
    shop.write(14, change=shuffle_items)
    status, corrupted, err = night(14)
    assert (status, corrupted["promotion"]["status"], "Error: The newest rows are unlike" in err) == (
        2,
        "rejected",
        True,
    )
    assert Path(corrupted["path"]).is_dir()
    assert_served(with_new_column, range(14), range(14))

    shop.write(14, 15)
    status, mended, _ = night(15)
    assert status == 0
    assert_served(mended, range(16), range(16))

    # After a rollback, the night still trains, and the older model serves today's histories.
    ok("rollback", NAME)
    shop.write(16)
    status, held, err = night(16)
    assert (status, held["promotion"]["status"], f"Warning: The name {NAME} is held" in err) == (0, "held", True)
    assert_served(with_new_column, range(14), range(17))

    ok("rollback", NAME, "--lift")
    assert night(16)[1]["promotion"]["status"] == "promoted"
    assert_served(held, range(17), range(17))

    events = [(event["time"][5:10], event["event"]) for event in reversed(ok("history", NAME, "--json")["history"])]
    assert events == [
        *((day, "promoted") for day in ("03-11", "03-13", "03-14", "03-15")),
        ("03-16", "rejected"),
        ("03-17", "promoted"),
        ("03-17", "rolled back"),
        ("03-18", "held"),
        ("03-18", "hold lifted"),
        ("03-18", "promoted"),
    ]


def test_a_stock_file_that_was_cut_short_leaves_the_lists_as_they_were(cli, tmp_path):
    shop, stock, file = Shop(tmp_path), tmp_path / "stock.csv", tmp_path / "top.parquet"
    shop.write(*range(5))

    def night(n_items, *settings):
        pl.DataFrame({"item_id": range(n_items), "in_stock": True}).write_csv(stock)
        lists = ("--recommend", file, "--items", stock, "--where", "in_stock")
        status, _, err = cli("nightly", shop.recipe, "--model", "popularity", "--no-prefect", *lists, *settings)
        return status, pl.read_parquet(file)["item_id"].n_unique(), err

    assert night(100)[0] == 0
    status, n_listed, err = night(3)
    assert (status, n_listed > 3, "those that they would replace have 2,000" in err) == (2, True, True)
    assert night(3, "--set", "latest.min_list_ratio=0")[:2] == (0, 3)


def test_a_filter_on_an_unknown_column_stops_a_night_before_it_trains(cli, tmp_path):
    shop = Shop(tmp_path)
    shop.write(*range(10))
    options = ("--model", MODEL, "--recommend", tmp_path / "top.csv", "--no-prefect")
    for bad_filter in (("--where", "in_stock"), ("--max-per", "in_stock=1")):
        status, _, err = cli("nightly", shop.recipe, *options, *bad_filter)
        assert (status, "names the column 'in_stock'" in err, "train: building" in err) == (2, True, False)
