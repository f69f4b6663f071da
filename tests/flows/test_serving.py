"""What a shop asks of a list: stock and prices, caps, bestsellers, today's histories, and many threads."""

import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import recmill
from pipeline.sources.readers.item_columns import ItemColumns
from recmill import RecmillError
from tests.made_up import built, csv_text, flip_a_byte, prepare_own, write_folder

START, DAY = datetime(2024, 1, 1, tzinfo=UTC), 86_400
N_ITEMS = 20
# Each user buys eight items, a week apart. Then come the last days, in which i19 sells most, and then i18.
EVENTS = [(f"u{user}", f"i{(user + step * (1 + user % 2)) % 18}", 7 * step) for user in range(30) for step in range(8)]
EVENTS += [(f"u{user}", "i19", 100) for user in range(3)] + [(f"u{user}", "i18", 101) for user in range(2)]
SETTINGS = {"task": "ranking", "columns.item_id": "SKU", "columns.ignore": "In Stock,price,note"}
SETTINGS |= {"split.kind": "leave-last-out", "tfidf.enabled": False}


def in_stock(item):
    return item % 4 != 0


def items_csv(stock=in_stock, items=range(N_ITEMS)):
    """As a German spreadsheet saves it. An item's price is its number and a half."""
    rows = [f"i{item};Item {item};{'abc'[item % 3]};{'yes' if stock(item) else 'no'};{item},5;" for item in items]
    return "\n".join(["SKU;title;category;In Stock;price;note", *rows])


def write_shop(folder, events=EVENTS, items=None):
    rows = [(user, item, int(START.timestamp()) + day * DAY) for user, item, day in events]
    files = {"interactions.csv": csv_text("user_id,SKU,timestamp", rows), "items.csv": items or items_csv()}
    return write_folder(folder, files)


def train(root, model, source="shop", **settings):
    return recmill.train("custom", model=model, source=root / source, settings=SETTINGS | settings, data_dir=root)


def numbers(rows):
    return [int(item[1:]) for item in pl.DataFrame(rows)["item_id"]]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_shop(tmp_path_factory.mktemp("serving") / "shop").parent


@pytest.fixture(scope="module")
def trained(root):
    return train(root, "item-knn")


@pytest.fixture
def model(trained):
    return recmill.load_model(trained)


@pytest.fixture(scope="module")
def today(root):
    """u4 has bought i17, u29 is gone, "new" has come, and "fan" has only an item that is new. i16 is out of stock."""
    events = [event for event in EVENTS if event[0] != "u29"] + [("u4", "i17", 102), ("u4", "i20", 102)]
    events += [("new", "i3", 102), ("new", "i4", 103), ("fan", "i20", 103), *((f"u{n}", "i1", 103) for n in range(9))]
    source = write_shop(root / "today", events, items_csv(lambda item: item != 16, range(N_ITEMS + 1)))
    return recmill.prepare("custom", source=source, settings=SETTINGS | {"latest.name": "today"}, data_dir=root)


def test_a_condition_applies_before_the_top_k_for_every_kind_of_user(ok, trained, model, tmp_path):
    def allowed(rows):
        return [item for item in numbers(rows) if in_stock(item) and item < 15][:3]

    # A copy has neither a store nor a dataset beside it.
    folder = shutil.copytree(trained.path, tmp_path / "copy")
    options = ("--where", "in_stock and price < 15", "--top", 3)
    expected = allowed(model.recommend("u7", top=99))
    assert len(expected) == 3
    assert expected != numbers(model.recommend("u7", top=3))
    assert numbers(ok("recommend", folder, "--user", "u7", *options, "--json")["recommendations"]) == expected
    visitor = ok("recommend", folder, "--history", "i2", *options, "--json")["recommendations"]
    assert numbers(visitor) == allowed(model.recommend_for_history(["i2"], top=99))
    everyone = pl.read_parquet(ok("recommend", folder, "--all", *options, "--no-prefect"))
    assert numbers(everyone.filter(user_id="u7")) == expected
    assert all(in_stock(item) and item < 15 for item in numbers(everyone))
    described = model.recommend_new_user(text="item", where="sku in ('i3', 'i4', 'i6')", max_per={"category": 1})
    assert sorted(item % 3 for item in numbers(described)) == [0, 1]


def test_a_change_of_stock_changes_the_lists_and_trains_nothing(root, trained):
    write_shop(root / "restocked", items=items_csv(lambda item: item == 4))
    again = train(root, "item-knn", "restocked")
    assert built(again) == {"read", "audit", "dataset", "model"}
    before, after = (recmill.recommend_all(one, where="in_stock", data_dir=root) for one in (trained, again))
    assert 4 not in numbers(pl.read_parquet(before.path))
    assert set(numbers(pl.read_parquet(after.path))) == {4}


def test_a_current_table_replaces_its_columns_and_what_it_lacks_is_not_listed(model, trained, root, caplog):
    current = pd.DataFrame({"sku": ["i0", "i1", "i2", "i4", "i77"], "in_stock": [1, 0, 1, 1, 1]})
    model.update_items(current)
    assert "lacks 16 of the model's 20 items, such as 'i3'" in caplog.text
    assert sorted(numbers(model.recommend("u7", include_seen=True))) == [0, 1, 2, 4]
    # The price is still the source's.
    options = {"where": "in_stock and price > 1", "include_seen": True}
    assert sorted(numbers(model.recommend("u7", **options))) == [2, 4]
    with pytest.raises(RecmillError, match="the table has no item that the model knows"):
        model.update_items([{"item_id": "7"}])
    assert sorted(numbers(model.recommend("u7", **options))) == [2, 4]
    lists = recmill.recommend_all(trained, items=current, data_dir=root, **options)
    assert set(numbers(pl.read_parquet(lists.path))) == {2, 4}


def test_lists_from_a_current_file_follow_it_and_can_be_repaired(ok, trained, tmp_path):
    for item in (1, 2):
        stock = write_folder(tmp_path, {"stock.csv": f"item_id,stock\ni{item},5\ni3,0\n"}) / "stock.csv"
        options = ("--items", stock, "--where", "stock > 0", "--max-per", "category=1", "--no-prefect")
        lists = Path(ok("recommend", trained.path, "--all", *options))
        assert set(numbers(pl.read_parquet(lists))) == {item}
    flip_a_byte(lists)
    ok("verify", "--repair")
    assert set(numbers(pl.read_parquet(lists))) == {2}


def test_a_capped_list_has_each_categorys_best_and_is_full(model):
    whole = numbers(model.recommend("u7", top=99))
    best_two = [item for place, item in enumerate(whole) if sum(item % 3 == other % 3 for other in whole[:place]) < 2]
    assert best_two != whole[:6]
    assert numbers(model.recommend("u7", top=6, max_per={"Category": 2})) == best_two
    assert numbers(model.recommend("u7", top=99, max_per={"category": 2})) == best_two
    # An empty cell is in no category.
    assert numbers(model.recommend("u7", top=99, max_per={"note": 1})) == whole
    first, second, third, fourth = whole[:4]
    genres = {first: "x|y", second: "y", third: "z", fourth: '["z", "w"]'}
    model.update_items([{"item_id": f"i{item}", "genres": cell} for item, cell in genres.items()])
    assert numbers(model.recommend("u7", max_per={"genres": 1})) == [first, third]


def test_an_unknown_user_gets_the_recent_bestsellers_if_asked(ok, trained, model):
    with pytest.raises(RecmillError, match=r"(?s)no user 'nobody'.*--bestsellers"):
        model.recommend("nobody")
    found = ok("recommend", trained.path, "--user", "nobody", "--bestsellers", "-k", 2, "--json")["recommendations"]
    assert [(row["item_id"], row["score"], row["source"]) for row in found] == [
        ("i19", 3, "bestsellers"),
        ("i18", 2, "bestsellers"),
    ]
    assert numbers(model.recommend("nobody", top=1, where="category = 'a'", bestsellers=True)) == [18]
    assert numbers(model.recommend_for_history(["unheard of"], top=1, bestsellers=True, explain=True)) == [19]
    known = model.recommend("u7", bestsellers=True)
    assert known.equals(model.recommend("u7").with_columns(source=pl.lit("model")))


def test_many_users_get_what_each_would_in_the_order_given(model):
    options = {"top": 4, "where": "in_stock", "max_per": {"category": 2}, "bestsellers": True}
    found = model.recommend_many(["u9", "nobody", "u2", "u9"], **options)
    singly = [
        model.recommend(user, **options).insert_column(0, pl.lit(user).alias("user_id"))
        for user in ("u9", "nobody", "u2")
    ]
    assert found.drop("score").equals(pl.concat(singly).drop("score"))
    assert model.recommend_many([]).columns == ["user_id", "rank", "item_id", "title", "score"]
    with pytest.raises(RecmillError, match="no user 'nobody'"):
        model.recommend_many(["u9", "nobody"])


def test_a_model_of_repeat_purchases_lists_them_unless_told_otherwise(root):
    model = recmill.load_model(train(root, "popularity", **{"events.repeats": True}))
    assert model.recommend("u7", top=99).height == N_ITEMS
    assert model.recommend("u7", top=99, exclude_seen=True).height == N_ITEMS - 8


def test_recommend_says_how_old_the_newest_learned_event_is(ok, root, trained, model, monkeypatch):
    monkeypatch.setenv("RECMILL_NOW", "2024-04-21T12:00")
    # Each user's last two events are held out, which leaves the eighth of u0 and u1, on day 49.
    assert model.newest_event == START + timedelta(days=49)
    assert model.newest_event_age == timedelta(days=62.5)
    assert "newest event, of 2024-02-19 00:00 UTC, is 62.5 days old" in ok("recommend", trained.path, "--user", "u7")
    refitted = train(root, "item-knn", **{"train.refit": True})
    for whom in (["--user", "u7"], ["--all", "--no-prefect"]):
        printed = ok("recommend", refitted.path, *whom, "--json")
        assert (printed["newest_event"], printed["newest_event_age_days"]) == ("2024-04-11T00:00:00Z", 10.5)


def test_yesterdays_model_serves_todays_histories(root, trained, today, model, caplog):
    served = recmill.load_model(trained, dataset="today", data_dir=root)
    assert "not trained on 1 of the dataset's 21 items, such as 'i20'" in caplog.text
    history = [item for user, item, _ in EVENTS if user == "u4"]
    assert served.recommend("u4", top=99).equals(model.recommend_for_history([*history, "i17", "i1"], top=99))
    assert served.recommend("new").equals(model.recommend_for_history(["i3", "i4"]))
    assert served.score(["new"], ["i5"]) == pytest.approx(served.recommend("new", only=["i5"])["score"][0])
    assert numbers(served.recommend("new", where="not in_stock")) == [16]
    assert numbers(served.recommend("fan", top=2, bestsellers=True)) == [1, 19]
    for user, message in (("fan", "knows none of their items"), ("u29", "has no user 'u29'")):
        with pytest.raises(RecmillError, match=message):
            served.recommend(user)

    lists = pl.read_parquet(recmill.recommend_all(trained, dataset=today, data_dir=root).path)
    assert "1 users get no list, such as 'fan'" in caplog.text
    assert set(lists["user_id"]) == {"new", *(f"u{user}" for user in range(29))}
    assert numbers(lists.filter(user_id="u4")) == numbers(served.recommend("u4"))


def test_a_model_of_ids_masks_todays_purchases_and_gives_new_users_bestsellers(root, today):
    trained = train(root, "mf", **{"train.epochs": 1, "train.dimension": 4})
    yesterday, served = recmill.load_model(trained), recmill.load_model(trained, dataset=today)
    # Today "fan" and "new" sort before u2, who has another index than the model knows.
    before = numbers(yesterday.recommend("u2", top=99))
    assert 1 in before
    assert numbers(served.recommend("u2", top=99)) == [item for item in before if item != 1]
    assert served.score(["u2"], ["i1"]) == yesterday.score(["u2"], ["i1"])
    lists = pl.read_parquet(recmill.recommend_all(trained, dataset=today, top=99, bestsellers=True, data_dir=root).path)
    assert set(lists.filter(source="bestsellers")["user_id"]) == {"fan", "new"}
    assert set(numbers(lists.filter(user_id="new"))) == set(range(N_ITEMS)) - {3, 4}


def test_added_items_have_their_own_columns_and_todays_events(root, today):
    trained = train(root, "content", **{"train.dimension": 4, "train.epochs": 1})
    served = recmill.load_model(trained, dataset=today, data_dir=root)
    added = [{"SKU": "i20", "category": "c", "price": 0.125}, {"SKU": "i21", "category": "a", "price": 99.0}]
    served.add_items(added)
    assert sorted(numbers(served.recommend("new", where="price < 1"))) == [0, 20]
    assert numbers(served.recommend("fan", where="price < 1 or price > 50", max_per={"category": 1})) in ([0], [21])


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ials", {"train.dimension": 4}), ("sasrec", {"train.epochs": 1, "train.dimension": 8}), ("item-knn", {})],
)
def test_threads_get_what_one_thread_gets_while_the_stock_changes(root, name, settings):
    trained = train(root, name, **settings)
    stocks = [[{"item_id": f"i{item}", "in_stock": item % 2 == odd} for item in range(N_ITEMS)] for odd in (0, 1)]

    def ask(model, number):
        user, options = f"u{number % 8 + 24}", {"where": "in_stock", "max_per": {"category": 2}, "bestsellers": True}
        return (model.recommend_many([user], **options) if number % 2 else model.recommend(user, **options)).rows()

    alone, shared = recmill.load_model(trained), recmill.load_model(trained)
    expected = []
    for stock in stocks:
        alone.update_items(stock)
        expected.append([ask(alone, number) for number in range(8)])
    shared.update_items(stocks[0])

    def work(number):
        if number % 8 == 7:
            shared.update_items(stocks[number // 8 % 2])
        return ask(shared, number)

    filters, interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(work, range(32)))
    finally:
        sys.setswitchinterval(interval)
    for number, rows in enumerate(found):
        assert rows in [lists[number % 8] for lists in expected]
    assert warnings.filters == filters


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--where", "colour = 'red'"], "names the column 'colour', which the table of items does not have"),
        (["--where", ""], "--where cannot be ''"),
        (["--max-per", "colour=1"], "--max-per names the column 'colour'"),
        (["--max-per", "category"], "Write it as COLUMN=N"),
        (["--max-per", "category=0"], "a whole number from 1"),
        (["--include-seen", "--exclude-seen"], "contradict"),
        (["--items", "absent.csv"], "There is no file"),
    ],
)
@pytest.mark.parametrize("whom", [["--user", "u7"], ["--all", "--no-prefect"]])
def test_a_bad_option_is_refused_with_its_cause(cli, trained, whom, options, message):
    status, _, error = cli("recommend", trained.path, *whom, *options)
    assert status == 2
    assert message in error


def test_a_folder_without_the_items_columns_says_what_to_give(cli, trained, tmp_path):
    ignored = shutil.ignore_patterns("manifest.json", "item_columns.parquet", "item_sales.parquet")
    folder = shutil.copytree(trained.path, tmp_path / "earlier", ignore=ignored)
    assert "Give a table of items with --items" in cli("recommend", folder, "--user", "u7", "--where", "in_stock")[2]
    assert "kept no bestsellers" in cli("recommend", folder, "--user", "nobody", "--bestsellers")[2]
    model = recmill.load_model(folder)
    model.update_items([{"item_id": "i19", "in_stock": True}])
    assert numbers(model.recommend("u7", where="in_stock")) == [19]


def test_a_nightly_run_writes_filtered_lists(cli, ok, root, tmp_path):
    recipe = write_folder(tmp_path, {"shop.toml": 'extends = "custom"'}) / "shop.toml"
    settings = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    night = ("nightly", recipe, "--model", "popularity", "--source", root / "shop", *settings, "--no-prefect")
    assert "Give --recommend too" in cli(*night, "--where", "in_stock")[2]
    night += ("--recommend", tmp_path / "top.parquet")
    assert "is not valid SQL" in cli(*night, "--where", "price <")[2]
    assert not (tmp_path / "data/processed/train").exists()
    ok(*night, "--where", "in_stock and price < 4", "--include-seen")
    lists = pl.read_parquet(tmp_path / "top.parquet")
    assert (lists.height, set(numbers(lists))) == (30 * 3, {1, 2, 3})


def test_the_dataset_keeps_every_column_that_a_condition_can_name(tmp_path):
    items = pl.DataFrame({"id": [2, 1], "size": [{"w": 1}, {"w": 2}], "colours": [["red"], None], "stock": [0, 7]})
    files = {"interactions.csv": csv_text("user_id,item_id", [(user, 1 + user % 2) for user in range(9)])}
    files |= {"items/a.parquet": items, "items/b.csv": "id,stock,launch\n3,12,2024-01-31\n"}
    settings = {"task": "ranking", "split.kind": "global-ratio", "columns.ignore": "size,stock,launch"}
    path = prepare_own(tmp_path, files, settings).path / "item_columns.parquet"
    stored = ItemColumns.read(path)
    assert stored.table.to_dict(as_series=False) == {
        "item_id": ["1", "2", "3"],
        "id": ["1", "2", "3"],
        "colours": [None, ["red"], None],
        "stock": ["7", "0", "12"],
        "launch": ["", "", "2024-01-31"],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.sources.readers.item_columns.FORMAT_VERSION", 2)
        stored.write(tmp_path / "newer.parquet")
    with pytest.raises(RecmillError, match="format version 2"):
        ItemColumns.read(tmp_path / "newer.parquet")
