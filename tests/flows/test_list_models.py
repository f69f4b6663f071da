"""Training, evaluating, tuning and recommending under the list tasks, and on datasets without test rows."""

import json

import polars as pl
import pytest
import torch

import recmill
from pipeline.stages.audit.stage import recorded_warnings
from recmodels.__main__ import main
from tests.flows.successor import Successor
from tests.made_up import built, manifest, prepare_own, shop_csv, table, write_folder

SUCCESSOR = "tests.flows.successor:Successor"
N_USERS, N_ITEMS, LENGTH = 60, 30, 6


def walks(length=LENGTH):
    """Each user goes round the items, from a start of their own. The ids have leading zeros."""
    rows = [(f"u{user}", f"{(user + step) % N_ITEMS:03}", step) for user in range(N_USERS) for step in range(length)]
    return pl.DataFrame(rows, ["user_id", "item_id", "step"], orient="row")


def prepare_walks(folder, log, settings=None):
    items = pl.DataFrame({"item_id": [*(f"{item:03}" for item in range(N_ITEMS)), "new"]})
    files = {"interactions.parquet": log.drop("step"), "items.parquet": items}
    files["users.csv"] = "user_id,region\nu0,north\nu1,south\n"
    return prepare_own(folder, files, {"task": "next-item", **(settings or {})})


def train(dataset, settings=None, model=SUCCESSOR):
    return recmill.train(dataset, model=model, settings=settings, data_dir=dataset.path.parents[2])


def evaluate(trained, **arguments):
    return recmill.evaluate(trained, trust_code=True, data_dir=trained.path.parents[2], **arguments)


def logs(trained):
    recorded = json.loads((trained.path / "metrics.json").read_text())
    return {name: recorded[name] for name in ("training", "refit_before_test", "refit") if name in recorded}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    log = walks().with_columns(timestamp=1_700_000_000 + pl.col("step"))
    return prepare_walks(tmp_path_factory.mktemp("walks"), log)


@pytest.fixture(scope="module")
def given_test(tmp_path_factory):
    log = walks().with_columns(split=pl.when(pl.col("step") == 5).then(pl.lit("test")).otherwise(pl.lit("train")))
    return prepare_walks(tmp_path_factory.mktemp("given"), log, {"split.kind": "given-test"})


@pytest.fixture(scope="module")
def trained(dataset):
    return train(dataset)


@pytest.fixture
def recommend(cli, trained):
    def run(*arguments):
        status, out, err = cli("recommend", trained.path, "--trust-code", "--json", *arguments)
        return [row["item_id"] for row in json.loads(out)["recommendations"]] if status == 0 else None, err

    return run


def test_other_cutoffs_are_measured_without_training(dataset, trained):
    assert trained.metrics["test"]["ndcg@10"] == 1
    assert logs(trained).keys() == {"training"}
    more = train(dataset, {"train.cutoffs": "1"})
    assert built(more) == {"evaluate", "model"}
    assert more.metrics["test"].items() > trained.metrics["test"].items() | {("precision@1", 1)}
    assert evaluate(trained, settings={"train.cutoffs": [1]}).metrics == evaluate(more).metrics == more.metrics
    assert recmill.load_model(more, trust_code=True).notes == more.notes


def test_under_a_given_test_each_split_measures_the_last_fit_that_has_not_learned_it(given_test):
    never, auto, twice = (
        train(given_test, {f"train.{name}": value})
        for name, value in (("refit_before_test", False), ("refit_before_test", "auto"), ("refit", True))
    )
    assert logs(twice) == {
        "training": {"device": "cpu", "rows": 4 * N_USERS, "has_valid": True, "first": [False, None]},
        "refit_before_test": {"device": "cpu", "rows": 5 * N_USERS, "has_valid": False, "first": [True, 4 * N_USERS]},
        "refit": {"device": "cpu", "rows": 6 * N_USERS, "has_valid": False, "first": [True, 4 * N_USERS]},
    }
    # A score counts the transitions that were learned: two users start at each item, and each makes 3, 4 or 5 steps.
    assert [table(one, "predictions")["score"].max() for one in (never, auto, twice)] == [6, 8, 8]
    served = [recmill.load_model(one, trust_code=True).recommend("u0")["score"][0] for one in (never, auto, twice)]
    assert served == [6, 8, 10]
    assert never.metrics["valid"] == auto.metrics["valid"]
    assert evaluate(twice, settings={"train.catalogue_users": 1}).metrics == twice.metrics == auto.metrics


def test_a_refit_before_the_test_serves_ratings_too(shop):
    plain, refitted = (
        recmill.train(shop, model="popularity", settings={"train.refit_before_test": value}) for value in ("auto", True)
    )
    assert plain.metrics["valid"] == refitted.metrics["valid"]
    assert plain.metrics["test"] != refitted.metrics["test"] == refitted.popularity["test"]


def test_the_two_list_tasks_share_no_model(tmp_path):
    log = walks().with_columns(split=pl.col("step").replace_strict({4: "valid", 5: "test"}, default="train"))
    first, second = (train(prepare_walks(tmp_path, log, {"task": task})) for task in ("ranking", "next-item"))
    assert table(first, "predictions").equals(table(second, "predictions"))
    assert json.loads((second.path / "model.json").read_text())["features"]["task"] == "next-item"


def test_on_a_later_dataset_the_history_is_in_that_datasets_order(tmp_path):
    # Without times, and the later dataset has lost its first users, so its row ids are lower than the model's own.
    trained = train(prepare_walks(tmp_path, walks()))
    later = prepare_walks(tmp_path, walks(9).filter(pl.col("user_id").is_in(["u58", "u59"])))
    assert evaluate(trained, dataset=later).metrics["test"]["mrr@10"] == 1
    assert Successor.last_given[0].tolist() == [28, 29, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("task", ["labels", "ratings", "ranking", "next-item"])
def test_a_dataset_without_test_rows_serves(ok, tmp_path, capsys, task):
    source = write_folder(tmp_path / "shop", {"interactions.csv": shop_csv()})
    settings = {"task": task, "split.test": 0, "train.refit_before_test": True, "train.refit": True}
    trained = recmill.train("custom", model="popularity", source=source, settings=settings)
    assert list(trained.metrics) == list(trained.popularity) == ["valid"]
    assert logs(trained).keys() == {"training", "refit"}
    assert trained.warnings == []
    assert table(trained, "predictions").is_empty()
    assert "test" not in ok("evaluate", "custom:popularity").partition("Model:")[0]
    assert "popularity, validation" in ok("ls")
    assert (
        len(ok("recommend", trained.path, "--user", 0, "--top", 2, "--include-seen", "--json")["recommendations"]) == 2
    )
    assert main([str(trained.dataset), "--model", "popularity", "--out", str(tmp_path / "bare")]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"] == trained.metrics


def test_a_module_is_fitted_without_test_rows(shop, tmp_path):
    class ItemBias(torch.nn.Embedding):
        def forward(self, user, item):
            return super().forward(item)

    dataset = recmill.open_dataset(recmill.prepare(shop, settings={"split.test": 0}, data_dir=tmp_path))
    fitted = recmill.fit(ItemBias(dataset.n_items, 1), dataset, settings={"train.epochs": 1})
    assert list(fitted.metrics) == ["valid"]


def test_tuning_follows_the_given_metric_in_its_direction(tmp_path):
    # Half of the users begin with item 029, so a model that leans to popular items has the higher popularity bias.
    extra = walks(1).filter(pl.col("item_id") < "015").with_columns(item_id=pl.lit("029"))
    dataset = prepare_walks(tmp_path, pl.concat([extra, walks()]))

    def tune(metric):
        return recmill.tune(dataset, model=SUCCESSOR, grid=True, metric=metric, data_dir=tmp_path / "data")

    for metric, best in ((None, max), ("popularity_bias@10", min)):
        tuned, name = tune(metric), metric or "ndcg@10"
        values = {trial.valid[name] for trial in tuned.trials}
        assert len(values) == 2
        assert tuned.metrics["valid"][name] == best(values)
    assert len(list((tmp_path / "data/processed/trial").iterdir())) == 2
    for metric, remedy in (("recall@50", "train.cutoffs=50"), ("auc", "Choose one of ndcg@10")):
        with pytest.raises(recmill.RecmillError, match=remedy):
            tune(metric)


def test_tuning_repeats_the_datasets_warnings(shop, caplog):
    dataset = recmill.prepare(shop, settings={"task": "next-item"}, data_dir=shop.parents[1])
    caplog.clear()
    recmill.tune(dataset, model=SUCCESSOR, trials=1, data_dir=shop.parents[1])
    assert recorded_warnings(manifest(dataset))[0] in caplog.messages


def test_a_user_is_scored_from_all_their_rows_with_their_times(recommend, trained):
    assert recommend("--user", "u0", "--top", 2)[0] == ["006", "007"]
    assert Successor.last_given.items.tolist() == [0, 1, 2, 3, 4, 5]
    assert Successor.last_given.timestamps.tolist() == [1_700_000_000 + step for step in range(LENGTH)]
    assert recommend("--user", "u0", "--top", 2, "--include-seen")[0] == ["006", "000"]
    assert recmill.load_model(trained, trust_code=True).score(["u0", "u0"], ["006", "004"]).tolist() == [6, 0]


def test_a_history_needs_no_user(recommend):
    items, err = recommend("--history", "020", "--history", "gone", "--history", "000", "--top", 99)
    assert (items[0], len(items), items[-1]) == ("001", N_ITEMS - 1, "new")
    assert "Warning: The model does not know 1 of the 3 items in the history, such as 'gone'" in err
    assert "The history has no item that the model knows" in recommend("--history", "20")[1]
    assert "not clear whom" in recommend("--history", "020", "--user", "u0")[1]


def test_an_explanation_names_the_item_that_a_model_reads(ok, trained):
    arguments = ("recommend", trained.path, "--trust-code", "--explain", "--top", 1)
    [best] = ok(*arguments, "--user", "u0", "--json")["recommendations"]
    # Six users have gone from 005 to 006, and none from 004.
    assert (best["item_id"], best["reasons"]) == ("006", [{"item_id": "005", "title": None, "contribution": 6}])
    assert ok(*arguments, "--history", "020", "--history", "000").splitlines()[2].rstrip().endswith("000 (6)")


def test_a_new_user_gets_the_lists_of_similar_users(recommend, tmp_path):
    write_folder(tmp_path, {"out.csv": "item_id\n000\n"})
    assert recommend("--attribute", "region=south", "--top", 2, "--exclude", tmp_path / "out.csv")[0] == ["007", "001"]


def test_a_model_of_user_ids_refuses_a_history(shop):
    model = recmill.load_model(recmill.train(shop, model="biases"))
    with pytest.raises(recmill.RecmillError, match="such as hybrid"):
        model.recommend_for_history([1])


def test_filters_apply_to_a_model_of_ratings_too(shop):
    model = recmill.load_model(recmill.train(shop, model="popularity"))
    best = model.recommend(0, top=4, include_seen=True)["item_id"].to_list()
    assert model.recommend(0, only=best[1:], exclude=[best[2]], include_seen=True)["item_id"].to_list() == best[1::2]


def test_filters_apply_before_the_top_is_taken(recommend, ok, trained, tmp_path):
    files = {
        "only.csv": "name;Item ID\na;new\nb;006\nc;003\nd;020\ne;20\n",
        "out.parquet": pl.DataFrame({"item_id": ["006"]}),
    }
    write_folder(tmp_path, files)
    filters = ("--only", tmp_path / "only.csv", "--exclude", tmp_path / "out.parquet", "--top", 2)
    items, err = recommend("--user", "u0", *filters)
    assert items == ["020", "new"]
    assert "1 of the 5 items in --only, such as '20'" in err
    assert recommend("--history", "005", *filters)[0] == ["003", "020"]

    def everyones(*arguments):
        ok(
            "recommend",
            trained.path,
            "--all",
            "--out",
            tmp_path / "all.parquet",
            "--trust-code",
            "--no-prefect",
            *arguments,
        )
        return pl.read_parquet(tmp_path / "all.parquet").filter(user_id="u0")["item_id"].to_list()

    assert everyones(*filters) == items
    assert everyones(*filters, "--include-seen") == ["003", "020"]
    write_folder(tmp_path, {"only.csv": "item_id\nnew\n"})
    assert everyones(*filters) == ["new"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "sku\n003\n", "no header with a column item_id"),
        ("a.csv", "003\n004\n", "no header with a column item_id"),
        ("a.csv", "item_id\n", "--only has no items"),
        ("a.csv", "item_id\n3\n", "--only has no item that the model knows"),
        ("a.xlsx", "item_id\n003\n", "a.xlsx is truncated, has a password"),
        ("a.pdf", "item_id\n003\n", "not a table that recmill reads"),
        ("a.csv", None, "There is no file"),
    ],
)
def test_a_bad_filter_is_a_short_message(recommend, tmp_path, name, text, message):
    if text:
        write_folder(tmp_path, {name: text})
    items, err = recommend("--user", "u0", "--only", tmp_path / name)
    assert (items, len(err.splitlines())) == (None, 2)
    assert message in err


def test_bestsellers_fill_a_list_when_the_neighbours_run_out(tmp_path):
    # Nobody has both the item a and any other. Of the others, z has the most rows and x the fewest.
    pairs = [(0, "a"), *((user, item) for count, item in enumerate("xyz", 2) for user in range(1, 3 * count))]
    rows = pl.DataFrame(pairs, ["user_id", "item_id"], orient="row")
    trained = recmill.train("custom", source=rows, model="item-knn", settings={"task": "ranking"}, data_dir=tmp_path)
    listed = recmill.load_model(trained).recommend_for_history(["a"], top=3)
    assert (listed["item_id"].to_list(), listed["score"].to_list()) == (["z", "y", "x"], [0, 0, 0])
