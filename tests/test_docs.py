import re
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

import polars as pl

import recmill
from flows.jobs.benchmark.definition import built_in_benchmarks
from pipeline.config.recipe_file import built_in_recipes, load_recipe, setting_names
from pipeline.sources.tables import limits
from recmodels.registry import MODELS, built_in_settings, find_class, parse_values, settings_for
from recmodels.settings import declared_settings
from tests.flows.nights import Shop
from tests.made_up import write_folder, write_zip
from tests.recmodels.planted import first_list_tasks, models_for, networks_for

DOCS = Path(__file__).parents[1] / "docs"


def example(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    return "".join(blocks)


def test_every_recipe_and_setting_is_documented():
    text = (DOCS / "recipes.md").read_text()
    assert [name for name in (*built_in_recipes(), *setting_names()) if f"`{name}`" not in text] == []


def first_table(text, heading):
    """Return the cells of the first table below a heading, without the rule below its header."""
    table = re.search(r"(?:^\|.*\n)+", text.partition(f"## {heading}\n")[2], re.MULTILINE)
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table[0].splitlines())
    return [header, *rows]


def defaults_by_model(text, heading):
    header, *rows = first_table(text, heading)
    documented = {}
    for models, *cells, others in rows:
        own = {name: cell for name, cell in zip(header[1:-1], cells, strict=True) if cell}
        documented |= dict.fromkeys(models.split("`, `"), own | dict(re.findall(r"(\w+)=([^`]+)", others)))
    return documented


def test_the_models_defaults_are_as_documented():
    text = (DOCS / "training.md").read_text()
    assert set(re.findall(r"`train\.(\w+)`", text)) == set(built_in_settings())
    common = {name.removeprefix("train."): default for name, default, _ in first_table(text, "For all models")[1:]}
    for_pairs, for_lists = (defaults_by_model(text, heading) for heading in ("By model", "By model, for lists"))
    for name, task in [*((name, "labels") for name in models_for("labels")), *first_list_tasks().items()]:
        actual = asdict(settings_for(name, {}, task=task))
        documented = {key: common[key] for key in common.keys() & actual.keys()}
        documented |= (for_pairs if task == "labels" else for_lists).get(name, {})
        own = declared_settings(find_class(name, task).settings_class)
        assert parse_values(documented, own) == actual, name
    for name in set(networks_for("ranking")) - first_list_tasks().keys():
        own = declared_settings(find_class(name).settings_class)
        changed = parse_values(for_lists.get(name, for_lists["Other networks on pairs"]), own)
        assert asdict(settings_for(name, {})) | changed == asdict(settings_for(name, {}, task="ranking")), name


def test_every_model_and_benchmark_is_documented():
    text = "".join((DOCS / name).read_text() for name in ("models.md", "list-models.md", "benchmarks.md"))
    assert [name for name in (*MODELS, *built_in_benchmarks()) if f"`{name}`" not in text] == []


def test_the_example_benchmark_runs(cli, tmp_path):
    (tmp_path / "mine.toml").write_text(example("benchmarks.md", "toml"))
    status, out, err = cli("benchmark", tmp_path / "mine.toml", "--no-prefect", "--seed", 0)
    assert status == 0, err
    assert re.search(r"^\| small hybrid \| \+\S+% on mf, p ", out, re.MULTILINE)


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
    assert [name for name in recmill.__all__ if f"`{name}" not in (DOCS / "python-api.md").read_text()] == []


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
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]
            if not target.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
