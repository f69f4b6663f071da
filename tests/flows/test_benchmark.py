import csv
import json
import re
import statistics
from pathlib import Path

import polars as pl
import pytest

from flows.jobs.benchmark.definition import built_in_benchmarks, load_benchmark
from flows.jobs.benchmark.job import BenchmarkJob
from flows.jobs.benchmark.tables import Table
from flows.runtime.request import make_request
from recmodels.evaluation.notes import held_out_note
from tests import made_up

HEAD = 'recipes = ["small.toml"]\n'
ROWS = """
[[rows]]
model = "popularity"
baseline = true
published.small = { rmse = 0.75 }

[[rows]]
model = "biases"
settings.train.epochs = 2
"""


@pytest.fixture
def benchmark(cli, tmp_path):
    """Runs this text as a benchmark on 300 made-up ratings. Its files lie outside the working directory."""
    ratings = [(user, item, 1 + user % 3 + item % 3) for user in range(1, 21) for item in range(1, 16)]
    movies = "movieId,title,genres\n" + "".join(f"{item},Film {item} (2000),Drama\n" for item in range(1, 16))
    made_up.write_folder(
        tmp_path / "raw", made_up.CSV | {"ratings.csv": made_up.ratings_csv(ratings), "movies.csv": movies}
    )
    settings = made_up.BARE | {"extends": "ml-20m-tags", "source.path": "raw", "split.valid": 0.2, "split.test": 0.2}
    (tmp_path / "small.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))

    def run(text, *arguments):
        (tmp_path / "mine.toml").write_text(text)
        return cli("benchmark", tmp_path / "mine.toml", "--no-prefect", *arguments)

    return run


def finished(outcome):
    status, out, err = outcome
    assert status == 0, err
    result = json.loads(out)
    return Path(result["path"]), result["cells"]


def saved(cell, name):
    return json.loads((Path(cell["path"]) / name).read_text())


def test_every_format_has_the_mean_and_spread_of_the_cells(benchmark):
    folder, cells = finished(benchmark(f"{HEAD}seeds = [3, 4]\n{ROWS}", "--json"))
    assert [(cell["seed"], cell["row"]) for cell in cells] == [(s, r) for s in (3, 4) for r in ("popularity", "biases")]
    baseline, ours = ([saved(c, "metrics.json")["metrics"]["test"]["rmse"] for c in cells[n::2]] for n in (0, 1))
    mean, spread = statistics.mean(baseline), statistics.stdev(baseline)
    improvement = 1 - statistics.mean(ours) / mean

    markdown = (folder / "results.md").read_text()
    assert f"| popularity | {mean:.4f} ± {spread:.4f} (0.75) |" in markdown
    assert f"| biases | {improvement:+.2%} vs popularity, p = " in markdown
    latex = (folder / "results.tex").read_text()
    assert re.search(rf"popularity & \S+{mean:.4f}}}+ {{\\tiny\$\\pm\${spread:.4f}}} &", latex)
    assert "popularity & 0.75 &" in latex
    table = pl.read_csv(folder / "results.csv").filter(part="test", metric="rmse")
    assert table["mean"].to_list() == pytest.approx([mean, statistics.mean(ours)])
    assert table["improvement"][1] == pytest.approx(improvement)
    assert json.loads((folder / "results.json").read_text())["format_version"] == 1


def test_an_interrupted_table_carries_on(benchmark, monkeypatch):
    from recmodels.training.fit import train_model

    def stop_at_seed_1(folder, out, model, settings, seed, device, work):
        if seed == 1:
            raise KeyboardInterrupt
        return train_model(folder, out, model, settings, seed, device, work)

    text = f"{HEAD}seeds = [0, 1]\n{ROWS}"
    with monkeypatch.context() as patch:
        patch.setattr("recmodels.training.fit.train_model", stop_at_seed_1)
        assert benchmark(text)[0] == 130
    folder, cells = finished(benchmark(text, "--json"))
    assert [cell["status"] for cell in cells] == ["cached", "cached", "built", "built"]
    assert finished(benchmark(text, "--json"))[0] == folder


def test_folds_test_every_row_once(benchmark):
    _, cells = finished(benchmark(HEAD + ROWS, "--folds", 3, "--row", "popularity", "--json"))
    tested = pl.concat([pl.read_parquet(Path(cell["path"]) / "predictions.parquet") for cell in cells])
    assert len(cells) == 3
    assert len(tested) == tested.n_unique(["user_idx", "item_idx"]) == 300


def test_baselines_get_the_same_trials(benchmark, tmp_path):
    rows = '[[rows]]\nmodel = "mf"\nbaseline = true\n' + ROWS
    folder, _ = finished(benchmark(HEAD + rows, "--trials", 2, "--set", "train.epochs=2", "--json"))
    runs = json.loads((folder / "results.json").read_text())["runs"]
    assert [bool(run["tuned"]) for run in runs] == [True, False, True]
    assert len(list(tmp_path.glob("data/processed/trial/*/manifest.json"))) == 4
    assert "each tuned with 2 trials" in (folder / "results.md").read_text()


def test_each_case_is_a_table_and_set_does_not_undo_a_rows_setting(benchmark):
    cases = '[[cases]]\nlabel = "random"\n[[cases]]\nlabel = "cold"\nsettings.split.kind = "cold-items"\n'
    folder, cells = finished(benchmark(HEAD + cases + ROWS, "--set", "train.epochs=1", "--json"))
    assert [saved(cell, "model.json")["settings"]["epochs"] for cell in cells[1::2]] == [2, 2]
    assert ["warm" in saved(cell, "metrics.json")["breakdown"] for cell in cells[::2]] == [True, False]
    headings = [line for line in (folder / "results.md").read_text().splitlines() if line.startswith("## ")]
    assert headings == ["## small, random", "## small, cold"]


def test_a_label_stays_text(benchmark):
    folder, _ = finished(benchmark(HEAD + "[[rows]]\nmodel = 'popularity'\nlabel = '=A1|<b>&\\x_%'", "--json"))
    assert r"| =A1\|\<b\>\&\\x\_% |" in (folder / "results.md").read_text()
    latex = r"=A1\textbar{}\textless{}b\textgreater{}\&\textbackslash{}x\_\% & "
    assert latex in (folder / "results.tex").read_text()
    with (folder / "results.csv").open() as file:
        assert {record["row"] for record in csv.DictReader(file)} == {"'=A1|<b>&\\x_%"}


def test_the_audits_warnings_are_repeated_once_even_when_cached(benchmark):
    leaking = "settings.task = 'labels'\nsettings.negatives.avoid_held_out = true\nseeds = [0, 1]\n"
    for _ in range(2):
        status, out, err = benchmark(HEAD + leaking + "[[rows]]\nmodel = 'popularity'")
        assert (status, err.count("Warning: The training negatives were drawn to avoid")) == (0, 1), err
        assert out.count("| The training negatives were drawn to avoid") == 1


@pytest.mark.parametrize("name", built_in_benchmarks())
def test_every_cell_of_a_ready_made_benchmark_can_be_planned(name, tmp_path, caplog):
    by_hand = ["taobao/raw_sample.csv", "taobao/ad_feature.csv", "taobao/user_profile.csv"]
    by_hand += ["book-crossing/BX-Book-Ratings.csv", "book-crossing/BX-Books.csv", "book-crossing/BX-Users.csv"]
    by_hand += ["citeulike/interactions.csv", "citeulike/items.csv"]
    made_up.write_folder(tmp_path / "raw", dict.fromkeys(by_hand, "header\n"))
    benchmark = load_benchmark(name, {"seeds": [0]}, [])
    source = tmp_path / "raw" / "citeulike" if name == "citeulike-cold" else None
    BenchmarkJob(make_request(name, source=source, data_dir=tmp_path), seeds=[0])
    assert "does not use" not in caplog.text
    assert {recipe for row in benchmark.rows for recipe in row.published} <= set(benchmark.recipes)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (HEAD, "", "rows: field required"),
        (f"{HEAD}seed = 1\n{ROWS}", "", "seed: this key is unknown"),
        (f"{HEAD}{ROWS}seeds = [1]", "", "rows, number 2, seeds: this key is unknown"),
        (f"{HEAD}seeds = [1, 1]\n{ROWS}", "", 'the seed "1" stands twice'),
        (HEAD + ROWS + ROWS, "", "stands twice; give each a label"),
        (f"{HEAD}{ROWS}[[rows]]\nmodel = 'gmfc'", "", "Did you mean gmcf?"),
        (f"{HEAD}{ROWS}settings.train.epoch = 1", "", "Did you mean train.epochs?"),
        (f"{HEAD}{ROWS}settings.split.kind = 'cold-items'", "", "would be tested on other rows"),
        (f"{HEAD}{ROWS}published.small.rsme = 1", "", "'rmse'"),
        (f"{HEAD}{ROWS}[[rows]]\nlabel = 'mine'", "", "rows, number 3: a row needs a model"),
        (f"{HEAD}metrics = ['recall@0']\n{ROWS}", "", "'recall@0' is no metric"),
        (f"{HEAD}{ROWS}settings.train.cutoffs = 5", "", "would have other columns"),
        (HEAD + ROWS, "--metric mae", "Add --trials"),
        ("recipes = [", "", "TOML"),
        (HEAD + ROWS, "--row biasses", 'Did you mean "biases"?'),
        (HEAD + ROWS, "--folds 1", "at least 2"),
        (HEAD + ROWS, "--set seed=2", "Use --seed"),
        (HEAD + ROWS, "--folds 2 --set split.kind=cold-items", "add --folds 0"),
        (HEAD + ROWS, "--recipe ml-100k --recipe ml-1m-gmcf --source .", "One --source cannot serve 2 recipes"),
    ],
)
def test_a_mistake_is_a_short_message_before_any_work(benchmark, tmp_path, text, arguments, message):
    status, out, err = benchmark(text, *arguments.split())
    assert (status, out, len(err.splitlines())) == (2, "", 2), err
    assert message in err
    assert not (tmp_path / "data").exists()


def test_the_tables_record_what_was_run(benchmark, ok):
    arguments = ("--trials", 2, "--set", "train.batch_size=64", "--seed", 5, "--json")
    folder, _ = finished(benchmark(HEAD + ROWS, *arguments))
    for text in ((folder / name).read_text().replace("\\", "") for name in ("results.md", "results.tex")):
        assert "20 users, 15 items and 300 rows. Seeds: 5. Changed settings: train.batch_size=64." in text
    assert re.search(r"^\| biases \| .*learning\\_rate=", (folder / "results.md").read_text(), re.MULTILINE)
    assert "mine, on small: popularity, biases" in ok("ls")


def test_a_parts_caption_does_not_repeat_the_whole_splits_figures():
    table = Table("r", "", False, 1, [], held_out_note=held_out_note(38.6, 0.5))
    assert "38.6" in table.caption("test", 0)
    assert not re.search(r"\d", table.caption("cold", 0))
    assert "sampled candidates" in table.caption("cold", 0)
