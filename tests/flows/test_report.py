import pytest

from flows.jobs.benchmark.definition import load_benchmark
from flows.report.colours import GREEN, GREY, assign_styles
from recmodels.registry import MODELS
from tests import made_up
from tests.flows.page import AS_TEXT, ODD, Page


@pytest.fixture
def report(ok, tmp_path):
    def run(reference):
        ok("report", reference, "--out", tmp_path / "page.html")
        page = Page(tmp_path / "page.html")
        assert "script" not in page.tags
        assert all(address.startswith(("data:", "#")) for address in page.addresses)
        return page

    return run


def test_a_models_page_has_every_part_and_users_text_stays_text(ok, report, shop):
    files = {
        "users.csv": made_up.csv_text("user_id,age", [(user, ("56+", "under 18")[user % 2]) for user in range(30)]),
        "items.csv": made_up.csv_text("item_id,genre", [(item, (ODD, "Drama")[item % 2]) for item in range(10)]),
        "tags.csv": made_up.csv_text("item_id,tag", [(1, ODD), (2, "calm"), (3, "calm")]),
    }
    made_up.write_folder(shop.parent, files)
    trained = ok(
        "train", shop, "--model", "gmcf", "--set", "word2vec.enabled=true", "--set", "word2vec.vectors=train", "--json"
    )
    page = report("shop:gmcf")
    assert {f"{trained['metrics']['test']['rmse']:.4f}", "Terms of use", "oov rate", "disjoint splits"} <= set(
        page.texts
    )
    assert "validation rmse" in page.plot("Learning curves")
    assert "score minus rating" in page.plot("The distribution of the errors")
    heat_maps = page.plot("The cosines")
    assert (heat_maps[:2], AS_TEXT in heat_maps, "genre by age" in heat_maps) == (["under 18", "56+"], True, True)
    assert AS_TEXT in page.plot("Word2vec: the 2 most used")


def test_a_datasets_page_says_that_it_is_synthetic(report, demo):
    page = report(demo.path)
    assert {"synthetic data", "coverage", "dropped: rating not above threshold"} <= set(page.texts)
    assert len(page.plots) == 3


def test_a_benchmarks_page_has_its_tables_and_its_study(ok, report, shop):
    cases = "".join(f"[[cases]]\nlabel = 'size {n}'\nsettings.train.dimension = {n}\n" for n in (2, 4))
    rows = "[[rows]]\nmodel = 'popularity'\nbaseline = true\n[[rows]]\nmodel = 'mf'\nlabel = '_<b>$mine$'\n"
    shop.with_name("study.toml").write_text(f"title = '<i>'\nrecipes = ['recipe.toml']\nseeds = [0, 1]\n{cases}{rows}")
    page = report(ok("benchmark", shop.with_name("study.toml"), "--no-prefect", "--json")["path"])
    assert {"<i>", "_<b>$mine$", "recipe, size 4"} <= set(page.texts)
    assert any("vs popularity, p" in text for text in page.texts)
    assert {"size 2", "size 4", "_<b>$mine$"} <= set(
        page.plot("Test rows: the mean of the runs, and their standard deviation.")
    )
    assert {"popularity", "_<b>$mine$", "validation rmse"} <= set(page.plot("The first run"))
    grid = "#B0B0B0"
    assert [colours - {grid} for colours in page.colours.values()] == [{GREY, GREEN}] * len(page.plots)
    assert {"rmse", "mae", "ndcg@10", "recall@10, recall@20"} <= set(page.texts[page.texts.index("On held-out rows") :])


def test_no_two_labels_look_alike_and_a_model_keeps_its_colour_between_pages():
    styles = assign_styles({"mine": "my:Model", **{model: model for model in MODELS}, "larger mf": "mf"})
    assert len({tuple(style.values()) for style in styles.values()}) == len(MODELS) + 2
    for name in ("gmcf-table-2", "ml-1m-top-n", "gowalla", "beauty", "ml-100k-u1"):
        models = {row.label: row.model for row in load_benchmark(name, {}, []).rows if row.model}
        assert assign_styles(models) == {label: assign_styles({label: model})[label] for label, model in models.items()}


def test_only_a_report_is_overwritten(cli, demo, shop):
    assert "is not a report" in cli("report", demo.path, "--out", shop)[2]
    assert shop.read_text().startswith("extends")
