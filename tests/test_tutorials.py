"""Each tutorial is followed from top to bottom, on made-up data and with a miniature encoder."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.made_up import write_folder

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:Save this as `(?P<file>[^`]+)`:\n\n)?```(?P<language>\w*)\n(?P<text>.*?)```", re.DOTALL)
STARTS_A_FLOW = {"prepare", "train", "tune", "benchmark", "embed", "nightly", "recommend", "probe"}

pytestmark = pytest.mark.tutorials


@pytest.fixture
def follow(cli, capsys, tmp_path, monkeypatch):
    """Return a function that saves a page's files, runs its commands, and returns what each of them printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, settings):
        line = re.sub(r"\$\((.*?)\)", lambda inner: run(inner[1], settings).strip(), line)
        program, *arguments = shlex.split(line)
        if program == "python":
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
            return capsys.readouterr().out
        added = [f"--set={key}={value}" for key, value in settings.get(arguments[0], {}).items()]
        status, out, err = cli(*arguments, *added, *["--no-prefect"] * (arguments[0] in STARTS_A_FLOW))
        assert status == 0, f"{line}\n{err}"
        return out + err * (arguments[0] == "init")

    def follow_page(name, settings=None, edit=str):
        printed = []
        for block in BLOCK.finditer((ROOT / "docs/tutorials" / name).read_text()):
            if block["file"]:
                write_folder(tmp_path, {block["file"]: block["text"]})
            elif block["language"] == "sh":
                printed += [run(edit(line), settings or {}) for line in block["text"].splitlines()]
        print(*printed, sep="\n")
        return printed

    return follow_page


def ndcg_on_test_rows(printed, model):
    return float(re.search(rf"test +{model} +([\d.]+)", printed)[1])


def test_from_a_log_to_nightly_lists(follow):
    _, init, train, _, known, visitor, _, _, history, *_ = follow("nightly-lists.md")
    assert "4,720 interactions of 400 users with 96 items" in init
    assert ndcg_on_test_rows(train, "hybrid") > 3 * ndcg_on_test_rows(train, "popularity")
    products = pl.read_csv("shop/products.csv")

    def categories(printed):
        return [category for id_, category in products["product_id", "category"].rows() if f" {id_} " in printed]

    assert (categories(known), categories(visitor)) == (["camping"] * 3, ["baking"] * 3)
    assert "Most recommended items" in Path("report.html").read_text()
    assert history.count("promoted") == 2
    lists = pl.read_csv("top.csv").join(products, left_on="item_id", right_on="product_id")
    assert (len(lists), lists["in_stock"].all()) == (400 * 10, True)


def test_the_two_papers(follow, demo_settings):
    brief = demo_settings | {"train.epochs": 1, "train.catalogue_users": 0, "train.dimension": 8}
    _, table_2, table_3, tags = follow(
        "papers.md",
        {"prepare": demo_settings, "benchmark": brief},
        edit=lambda line: re.sub(r"ml-1m-gmcf|ml-100k|ml-20m-tags", "demo", line),
    )
    assert re.search(r"^\| gmcf \| \S+% vs (fm|deepfm), p ", table_2, re.MULTILINE)
    assert all(name in table_3 for name in ("SUM", "MLP", "GRU"))
    assert len(set(re.findall(r"^\| (tag-gcn, [^|]+)", tags, re.MULTILINE))) == 4


def test_ones_own_model(follow):
    train, tune, benchmark, _, recommend, with_module = follow("own-model.md")
    assert ndcg_on_test_rows(train, r"\S*PureSvd") > 0
    # The demo's films have six themes, so a rank of 32 learns mostly noise.
    assert re.search(r"Chosen: --set train.rank=[48]\n", tune)
    assert re.search(r"^\| PureSVD \| \S+% vs ease, p ", benchmark, re.MULTILINE)
    assert len(re.findall(r", The \(\d{4}\)", recommend)) == 3
    assert re.search(r"^\| towers:TwoTowers \| \S+% vs ease, p ", with_module, re.MULTILINE)


def test_vectors_for_another_job(follow, tiny_bert, demo_settings):
    bert, text = {"bert.model": tiny_bert}, {"text.model": tiny_bert}
    *_, job, next_day, probe = follow("embeddings.md", {"embed": bert, "prepare": text, "probe": demo_settings | text})
    assert job == next_day == "bert (3, 32) [False, True, True]\ntext (3, 32) [True, True, True]\n"
    assert "On cold items" in probe


def test_the_readmes_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code, shown = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S).groups()
    exec(code, {})
    # The made-up items of one kind are equally good, so rounding decides their order.
    assert sorted(re.findall(r"'(.*?)'", capsys.readouterr().out)) == sorted(re.findall(r"'(.*?)'", shown)) != []


def test_the_demo_ends_with_lists_and_a_report(cli, demo_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("demo", "--no-prefect", *(f"--set={key}={value}" for key, value in demo_settings.items()))
    assert status == 0, err
    for_user, for_new_film = out.split("A new film")
    assert len(re.findall(r", The \(\d{4}\)", for_user)) == 5
    assert for_new_film.count("Sci-Fi") >= 3
    assert out.endswith(f"Report:  {tmp_path / 'report.html'}\n")
    assert "hybrid" in (tmp_path / "report.html").read_text()
    assert "Warning:" not in err
