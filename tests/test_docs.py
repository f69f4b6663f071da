import re
import shlex
import shutil
from pathlib import Path

import polars as pl

from docs.generator.markdown import headings_of
from flows.jobs.benchmark.definition import built_in_benchmarks
from pipeline.config.recipe_file import built_in_recipes, load_recipe
from pipeline.sources.tables import limits
from recmodels.registry import MODELS
from tests.flows.nights import Shop
from tests.made_up import write_folder, write_zip

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    return "".join(blocks)


def test_every_recipe_is_documented():
    text = (DOCS / "recipes.md").read_text()
    assert [name for name in built_in_recipes() if f"`{name}`" not in text] == []


def test_every_model_and_benchmark_is_documented():
    text = "".join((DOCS / name).read_text() for name in ("models.md", "list-models.md", "benchmarks.md"))
    assert [name for name in (*MODELS, *built_in_benchmarks()) if f"`{name}`" not in text] == []


def test_the_example_benchmark_runs(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(example("benchmarks.md", "toml"))
    status, out, err = cli("benchmark", tmp_path / "mine.toml", "--no-prefect", "--seed", 0)
    assert status == 0, err
    assert re.search(r"^\| small hybrid \| \+\S+% vs mf, p ", out, re.MULTILINE)


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(example("recipes.md", "toml"))
    assert load_recipe(str(tmp_path / "mine.toml")).negatives.per_positive == 4


def test_the_example_of_ones_own_data_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (DOCS / "own-data.md").read_text()
    files = dict(re.findall(r"^`(shop[\w./]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE))
    assert len(files) == 4
    write_folder(tmp_path, files)
    for command in example("own-data.md", "sh").splitlines():
        arguments = shlex.split(command, comments=True)[1:]
        status, out, err = cli(*arguments, *["--no-prefect"] * (arguments[0] != "init"))
        assert status == 0, err
    assert re.search(r"test +gmcf", out)
    dataset = Path(out.splitlines()[-1].removeprefix("Dataset: "))
    assert cli("audit", dataset)[0] == 0
    fields = pl.read_parquet(dataset / "item_attributes.parquet")["field"]
    assert set(fields) == {"id", "colours", "price", "stock", "title"}


def test_the_limits_are_as_documented():
    text = (DOCS / "sources.md").read_text()
    stated = (f"{limits.LINE_CHARACTERS:,} characters", f"{limits.TAG_CHARACTERS:,} characters")
    assert all(f"| {limit} |" in text for limit in (*stated, f"{limits.UNPACKED_BYTES >> 30} GiB"))


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example("python-api.md", "python"), names)
    assert names["trained"].dataset == names["dataset"].path
    assert names["dataset"].path.is_relative_to(tmp_path / "data")
    assert names["positives"] == names["rows"].filter(split="train")["label"].sum()


def test_the_examples_of_using_results_run(ok, demo, demo_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo.path.parents[1], tmp_path / "data/processed")
    (tmp_path / "tags.csv").write_text(example("using-results.md", "csv"))
    small = [f"--set={key}={value}" for key, value in demo_settings.items()]
    brief = ["--set=train.epochs=1", "--set=train.catalogue_users=0", "--set=train.dimension=8", "--set=train.hidden=8"]
    added = {"train": small + brief, "embed": [*small, "--no-prefect"], "export": small, "recommend": ["--no-prefect"]}
    for command in example("using-results.md", "sh").splitlines():
        arguments = shlex.split(command)[1:]
        assert ok(*arguments, *added.get(arguments[0], []))
    written = {"top.parquet", "vectors", "demo-recbole", "for-lenskit", "gmcf.html"}
    assert written <= {path.name for path in tmp_path.iterdir()}


def test_the_example_of_a_nightly_recipe_runs(ok, host, tmp_path, monkeypatch):
    monkeypatch.setenv("RECMILL_NOW", "2024-03-06T03:00")
    log = pl.concat(map(Shop(tmp_path).rows, range(5))).write_csv()
    host.files["/exports/shop.zip"] = write_zip(tmp_path / "shop.zip", {"interactions.csv": log}).read_bytes()
    (tmp_path / "shop.toml").write_text(example("nightly.md", "toml").replace("https://example.org", host.url))
    trained = ok("nightly", tmp_path / "shop.toml", "--model", "item-knn", "--no-prefect", "--json")
    assert trained["path"] == ok("path", "shop:item-knn")


def test_every_link_leads_somewhere():
    broken = []
    for page in (*DOCS.parent.glob("*.md"), *DOCS.rglob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in headings_of(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
