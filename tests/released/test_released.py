"""Programs written against a release keep working, and what it stored keeps opening."""

import inspect
import json
import shutil
import tarfile

import numpy as np
import pytest

import recmill
from pipeline.config.recipe_file import flatten
from tests.made_up import write_folder
from tests.released.record import LIST_MODELS, RELEASES
from tests.released.surface import surface

ROUNDING = 1e-5


@pytest.fixture(params=sorted(path.parent.name for path in RELEASES.glob("*/surface.txt")))
def release(request):
    return RELEASES / request.param


@pytest.fixture
def answers(release, tmp_path):
    """Its data directory is unpacked to where the command looks."""
    with tarfile.open(release / "stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "answers.json").read_text())


def test_all_that_it_offered_is_still_offered(release):
    offered = set((release / "surface.txt").read_text().splitlines())
    assert "recmill train takes --model" in offered
    assert offered - surface() == set()


@pytest.mark.parametrize(
    "name",
    ["prepare", "train", "nightly", "evaluate", "embed", "probe", "recommend_all", "tune", "tune_vectors", "benchmark"],
)
def test_a_flow_takes_the_arguments_of_its_function(name):
    def defaults(function):
        return {p.name: p.default for p in inspect.signature(function).parameters.values() if p.name not in own}

    own, flow = ("prefect", "refresh"), getattr(recmill, f"{name.removesuffix('_all')}_flow")
    assert defaults(flow.fn) == defaults(getattr(recmill, name))


@pytest.mark.parametrize("release", [RELEASES / "0.1.0"])
def test_a_refitted_model_of_0_1_0_is_not_measured_on_rows_that_it_learned(answers, tmp_path, caplog):
    folder = tmp_path / "refitted"
    shutil.copytree(recmill.Store(tmp_path / "data").path("labels:mf"), folder)
    (folder / "manifest.json").unlink()
    description, recorded = (json.loads((folder / name).read_text()) for name in ("model.json", "metrics.json"))
    description["settings"]["refit"], recorded["metrics"]["test"]["auc"] = True, 0.125
    write_folder(folder, {"model.json": json.dumps(description), "metrics.json": json.dumps(recorded)})
    evaluated = recmill.evaluate(folder, data_dir=tmp_path / "data")
    assert evaluated.metrics["test"]["auc"] == 0.125
    assert "metrics that it recorded" in caplog.text


@pytest.mark.parametrize("release", [RELEASES / "0.1.0"])
def test_the_leak_of_0_1_0s_negatives_is_marked(answers, tmp_path):
    options = {"data_dir": tmp_path / "data"}
    assert recmill.evaluate("labels:mf", **options).breakdown["catalogue"]["inflated"]
    assert "inflated" not in recmill.evaluate("ratings:mf", **options).breakdown["catalogue"]
    assert "mf (inflated)" in recmill.report("labels:mf", out=tmp_path / "mf.html", **options).read_text()


def test_its_models_give_the_same_answers(answers, tmp_path):
    assert len(answers["models"]) >= 44
    for name, then in answers["models"].items():
        model = recmill.load_model(name, data_dir=tmp_path / "data")
        users, items = then["pairs"]
        assert np.ptp(then["scores"]) > 50 * ROUNDING, f"{name} was recorded with scores that tell nothing apart"
        # List models solve for a history when they score it, which carries another CPU's rounding further.
        rounding = 100 * ROUNDING if name.startswith(tuple(LIST_MODELS)) else ROUNDING
        assert model.score(users, items) == pytest.approx(then["scores"], abs=rounding), name
        top = model.recommend(users[0], top=3)
        assert top["score"].to_list() == pytest.approx(then["top_scores"], abs=rounding), name
        assert then["metrics"]["test"].items() <= model.metrics["test"].items(), name


def test_its_datasets_open_whole_and_can_be_trained_on(answers, tmp_path):
    for name in answers["datasets"]:
        dataset, rows = recmill.open_dataset(name, data_dir=tmp_path / "data"), answers["datasets"][name]["rows"]
        assert {file: dataset.polars(file.removesuffix(".parquet")).height for file in rows} == rows
        encoder, model = ("tfidf", "content") if name in LIST_MODELS else ("word2vec", "tag-mlp")
        assert dataset.embedding("items", encoder=encoder).weight.shape == (dataset.n_items, 4)
        trained = recmill.train(dataset, model=model, settings={"train.epochs": 1}, data_dir=tmp_path / "new")
        assert trained.stages[-1].status == "built"


def test_its_recipes_mean_the_same(answers, tmp_path, tiny_bert):
    for name in answers["datasets"]:
        settings = {} if name in LIST_MODELS else {"bert.model": tiny_bert}
        prepared = recmill.prepare(tmp_path / f"{name}.toml", settings=settings, data_dir=tmp_path / "data")
        then, now = answers["datasets"][name], recmill.open_dataset(prepared).manifest
        assert dict(flatten(then["recipe"])).items() <= dict(flatten(now["recipe"])).items()
        assert then["splits"] == now["splits"]


def test_the_commands_read_its_store(answers, ok, tmp_path):
    assert ok("verify", "--json")["damage"] == {}
    listed = ok("ls", "--json")["artifacts"]
    assert {name for artifact in listed for name in artifact["latest"]} == {*answers["datasets"], *answers["models"]}
    assert [artifact["latest"] for artifact in listed if artifact["pinned"]] == [["labels:gmcf"]]
    assert "http://127.0.0.1" in ok("show", "labels:gmcf")
    assert len(ok("recommend", "labels:gmcf", "--attribute", "region=N", "--json")["recommendations"]) == 10
    [benchmark] = [artifact["path"] for artifact in listed if artifact["stage"] == "benchmark"]
    ok("report", benchmark, "--out", tmp_path / "report.html")
    assert "popularity" in (tmp_path / "report.html").read_text(encoding="utf-8")
    cells = ok("benchmark", tmp_path / "benchmark.toml", "--set", "bert.enabled=false", "--no-prefect", "--json")[
        "cells"
    ]
    assert [cell["row"] for cell in cells] == ["popularity", "mf"]
