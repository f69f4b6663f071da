"""Benchmarks and reports of the list tasks, and of datasets without test rows."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

import recmill
from flows.jobs.benchmark import definition
from flows.report.summary import metric_tables
from recmodels.errors import ModelError
from recmodels.evaluation.list_metrics import LIST_METRICS
from recmodels.tasks import TASKS
from tests import made_up
from tests.flows.page import AS_TEXT, ODD, Page

BENCHMARK = """
recipes = ["lists.toml"]
metrics = ["recall@3", "ndcg@10"]
settings.train = { epochs = 2, dimension = 4 }

[[rows]]
model = "popularity"
baseline = true
published.lists = { "ndcg@10" = 0.25 }
source = "Smith 2020"

[[rows]]
model = "sasrec"

[[rows]]
label = "Theirs"
published.lists = { "recall@3" = 0.5 }
source = "Jones 2021"
second_hand = true
"""
TITLES = {str(item): f"{ODD} {item}" for item in range(1, 30)}


def items_of(user):
    """Six items in order. The last user's last item is nobody else's, and so is cold."""
    items = [(user + 3 * step) % 24 for step in range(6)]
    return [*items[:5], 29] if user == 19 else items


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows = [(f"u{user}", item, time) for user in range(20) for time, item in enumerate(items_of(user), 1)]
    files = {
        "shop/interactions.csv": made_up.csv_text("user_id,item_id,timestamp", rows),
        "shop/items.csv": made_up.csv_text("item_id,title", TITLES.items()),
        "lists.toml": "extends = 'custom'\ntask = 'next-item'\nsource.path = 'shop'\n",
        "table.toml": BENCHMARK,
    }
    return made_up.write_folder(tmp_path_factory.mktemp("lists"), files)


@pytest.fixture(scope="module")
def benchmark(folder):
    return lambda **options: recmill.benchmark(folder / "table.toml", data_dir=folder / "data", **options)


@pytest.fixture
def page(folder, tmp_path):
    return lambda subject: Page(recmill.report(subject, out=tmp_path / "page.html", data_dir=folder / "data"))


def metrics_of(cell):
    return json.loads((Path(cell["path"]) / "metrics.json").read_text())


def test_the_names_that_a_file_may_use_are_those_of_the_tasks():
    assert tuple(LIST_METRICS) == definition.LIST_METRICS
    assert {*TASKS["labels"].metrics, *TASKS["ratings"].metrics} - {"ndcg@5", "ndcg@10"} == {*definition.PAIR_METRICS}


def test_the_tables_have_the_chosen_metrics_with_intervals_tests_and_published_figures(benchmark):
    result = benchmark()
    popularity, sasrec = map(metrics_of, result.cells)
    recall, (low, high) = sasrec["metrics"]["test"]["recall@3"], sasrec["intervals"]["test"]["recall@3"]
    markdown, latex = ((result.path / f"results.{suffix}").read_text() for suffix in ("md", "tex"))
    assert rf"| sasrec | {recall:.4f} \[{low:.4f}, {high:.4f}\] |" in markdown
    assert "| Theirs | (0.5†) |  |" in markdown
    assert "popularity: Smith 2020. Theirs: Jones 2021. † marks" in markdown
    assert markdown.count("| model | rows | users | recall@3 | ndcg@10 |") == 2
    # No list of the whole catalogue has the cold item, so that part is left out.
    assert re.findall(r"\\label\{tab:table:lists:?(.*)\}", latex) == ["", "warm", "among-cold-items"]
    assert rf"{{\tiny$\pm${high - recall:.4f}}}" in latex

    table = pl.read_csv(result.path / "results.csv").filter(part="test", row="sasrec")
    assert table.filter(metric="mrr@20")["mean"].item() == sasrec["metrics"]["test"]["mrr@20"]
    tested = dict(table.drop_nulls("p").select("metric", "p").iter_rows())
    assert tested == pytest.approx(
        {name: sasrec["against_popularity"]["test"][name]["p"] for name in ("recall@3", "ndcg@10")}
    )
    assert popularity["metrics"] == sasrec["popularity"]


def test_tuning_follows_the_metric(benchmark, folder):
    result = benchmark(rows=["sasrec"], trials=3, metric="novelty@7")
    [run] = json.loads((result.path / "results.json").read_text())["runs"]
    trials = [json.loads(file.read_text()) for file in folder.glob("data/processed/trial/*/manifest.json")]
    assert run["metrics"]["valid"]["novelty@7"] == max(trial["valid"]["novelty@7"] for trial in trials)
    assert "each tuned with 3 trials for novelty@7" in (result.path / "results.md").read_text()
    with pytest.raises(recmill.RecmillError, match="rmse"):
        benchmark(trials=3, metric="rmse")


def test_rows_that_cannot_be_run_are_reported_and_the_others_are_kept(benchmark, monkeypatch, caplog, page):
    from recmodels.training.fit import train_model

    def refuse_seed_1(folder, out, model, settings, seed, device, work):
        if (model, seed) == ("sasrec", 1):
            raise ModelError("sasrec would need 9 GB.\nUse popularity.")
        return train_model(folder, out, model, settings, seed, device, work)

    monkeypatch.setattr("recmodels.training.fit.train_model", refuse_seed_1)
    monkeypatch.setattr("recmodels.models.factorization.autorec.AutoRec.tasks", ("ratings",))
    result = benchmark(models=["autorec"], seeds=[0, 1])
    assert [cell["status"] == "failed" for cell in result.cells] == [False, False, True, False, True, True]
    assert caplog.text.count('The row "autorec" could not be run.') == 1
    [table] = json.loads((result.path / "results.json").read_text())["tables"]
    assert [(row["label"], row["parts"]["test"]["ndcg@10"]["runs"]) for row in table["rows"]] == [("popularity", 2)]
    assert "next-item" in table["failures"]["autorec"]
    assert "| sasrec | sasrec would need 9 GB. Use popularity. |" in (result.path / "results.md").read_text()
    assert "These could not be run: autorec, sasrec." in (result.path / "results.tex").read_text()
    with pytest.raises(recmill.RecmillError, match="would need 9 GB"):
        benchmark(rows=["sasrec"], seeds=[1])


def test_the_terminal_gets_the_metrics_of_lists_in_two_narrow_tables(benchmark):
    main, others = (rows for rows, _ in metric_tables(metrics_of(benchmark().cells[1]), "sasrec"))
    assert main[0][2:] == ["ndcg@3", "ndcg@10", "ndcg@20", "recall@3", "recall@10", "recall@20"]
    assert [row[0] for row in main[1::2]] == ["valid", "test", "warm", "among_cold_items"]
    assert others[0][2:] == ["precision@10", "mrr@10", "map@10", "coverage@10", "novelty@10", "popularity_bias@10"]


def examples(page):
    """The columns of each example's table, by the number of its user."""
    return {
        int(caption.removeprefix("User u")): [
            [cell for cell in column if cell] for column in zip(*rows[1:], strict=True)
        ]
        for caption, rows in page.tables.items()
        if caption.startswith("User ")
    }


def name_of(item):
    return f"{AS_TEXT} {item}" if item else "0"


def test_a_models_page_shows_the_lists_that_were_measured_and_defines_its_metrics(benchmark, page):
    cell = benchmark().cells[1]
    shown, metrics = page(cell["path"]), metrics_of(cell)
    assert "script" not in shown.tags
    value, popular = (f"{metrics[key]['test']['map@3']:.4f}" for key in ("metrics", "popularity"))
    assert ["map@3", value, popular] in [[row[0], row[1], row[3]] for row in shown.tables["Test rows."]]
    assert {"warm", "among cold items", "sasrec", "popularity"} <= set(shown.plot("The model beside"))
    assert {"validation ndcg@10", "validation recall@10"} <= set(shown.plot("Learning curves"))
    [definitions] = (rows for caption, rows in shown.tables.items() if caption.startswith("Over the catalogue"))
    assert {name for names, _ in definitions[1:] for name in names.split(", ")} == set(metrics["metrics"]["test"])

    ids = pl.read_parquet(Path(cell["path"]) / "items.parquet")["item_id"].cast(int)
    users = pl.read_parquet(Path(cell["path"]) / "users.parquet")["user_id"].to_list()
    stored = pl.read_parquet(Path(cell["path"]) / "predictions.parquet")
    assert len(examples(shown)) == 5
    for user, (history, held_out, listed) in examples(shown).items():
        *earlier, last = map(name_of, items_of(user))
        assert (history, held_out) == (earlier[::-1], [last])
        top = stored.filter(user_idx=users.index(f"u{user}")).head(10).select("rank", "item_idx", "hit")
        assert listed == [f"{rank}. {name_of(ids[item])}{' ✓' * hit}" for rank, item, hit in top.iter_rows()]


def test_without_test_rows_lists_are_compared_and_shown_on_the_validation_rows(benchmark, page):
    result = benchmark(settings={"split.test": 0, "train.refit": True})
    shown = page(result)
    [main] = (rows for caption, rows in shown.tables.items() if caption.startswith("Validation rows, one run"))
    assert [row[0] for row in main] == ["model", "popularity", "sasrec"]
    assert main[2][2].startswith(f"{metrics_of(result.cells[1])['metrics']['valid']['ndcg@10']:.4f} [")
    assert any("vs popularity, p" in text for text in shown.texts)

    users = pl.read_parquet(Path(result.cells[1]["path"]) / "users.parquet")["user_id"].to_list()
    recalls = pl.read_parquet(Path(result.cells[1]["path"]) / "user_metrics.parquet")["recall@10"]
    assert len(examples(shown)) == 5
    for user, (history, held_out, _, of_sasrec) in examples(shown).items():
        assert [*history[::-1], *held_out] == [*map(name_of, items_of(user))]
        assert sum(cell.endswith("✓") for cell in of_sasrec) == recalls[users.index(f"u{user}")]


def test_without_test_rows_ratings_are_compared_and_reported_too(shop, tmp_path):
    shop.with_name("table.toml").write_text(
        "recipes = ['recipe.toml']\nrows = [{ model = 'popularity', baseline = true }, { model = 'biases' }]"
    )
    options = {"data_dir": tmp_path / "data"}
    result = recmill.benchmark(shop.with_name("table.toml"), settings={"split.test": 0}, **options)
    rmse = f"{metrics_of(result.cells[1])['metrics']['valid']['rmse']:.4f}"
    assert f"| biases | {rmse} |" in (result.path / "results.md").read_text()
    for subject in (result, result.cells[1]["path"]):
        shown = Page(recmill.report(subject, out=tmp_path / "page.html", **options))
        assert rmse in shown.texts
        assert not any("errors" in caption for caption in shown.plots)
