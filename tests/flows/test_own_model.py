"""A model from outside the packages goes through the same store, tuner, benchmark and recommend command."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest
import torch

import recmill
from tests.command import recmill_command
from tests.made_up import built, csv_text, write_folder

EXAMPLE = Path(__file__).parents[2] / "examples/item_knn.py"
KNN = "item_knn:ItemKnn"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with the example model, and a recipe in which odd users choose odd items."""
    clicks = [(user, item) for user in range(40) for item in range(user % 2, 30, 2) if (user + item) % 7]
    files = {
        "clicks.csv": csv_text("user_id,item_id", clicks),
        "shop.toml": "extends='custom'\nsource.path='clicks.csv'",
    }
    write_folder(tmp_path, files)
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield tmp_path
    sys.modules.pop("item_knn", None)


def test_it_is_tuned_benchmarked_saved_and_served(project, cli, ok):
    tuned = ok("tune", "shop.toml", "--model", KNN, "--grid", "--no-prefect", "--json")
    assert [trial["settings"] for trial in tuned["trials"]] == [{"neighbours": 2}, {"neighbours": 20}]
    assert tuned["metrics"]["test"]["auc"] > 0.9 > 0.7 > tuned["popularity"]["test"]["auc"]

    (project / "table.toml").write_text('recipes = ["shop.toml"]\n[[rows]]\nmodel = "popularity"\nbaseline = true')
    assert f"| {KNN} | +" in ok("benchmark", "table.toml", "--model", KNN, "--no-prefect").replace("\\", "")

    trained = ok("train", "shop.toml", "--model", KNN, "--json")
    # User 1 has seen every odd item but 13 and 27.
    listed = ok("recommend", f"shop:{KNN}", "--user", 1, "--top", 2, "--json")["recommendations"]
    assert {row["item_id"] for row in listed} == {"13", "27"}
    ok("recommend", "shop", "--model", KNN, "--all", "--top", 2, "--out", "top.parquet", "--no-prefect")
    assert pl.read_parquet("top.parquet").filter(user_id="1")["item_id"].to_list() == [r["item_id"] for r in listed]
    assert ok("evaluate", f"shop:{KNN}", "--json")["metrics"] == trained["metrics"]


def test_loading_imports_no_code_unless_the_caller_allows_it(project, cli):
    trained = recmill.train("shop.toml", model=KNN)
    del sys.modules["item_knn"]
    with pytest.raises(recmill.RecmillError, match="trust_code=True"):
        recmill.load_model(trained)
    for command in (["recommend", "--user", 1], ["recommend", "--all", "--out", "x.parquet"], ["evaluate"]):
        status, _, err = cli(command[0], trained.path, *command[1:])
        assert (status, "--trust-code" in err) == (2, True)
    assert recmill.report(trained).exists()
    assert "item_knn" not in sys.modules
    assert recmill.load_model(trained, trust_code=True).recommend(1, top=2).height == 2


def test_it_is_cached_by_its_source_and_a_cached_run_imports_no_torch(project):
    def train():
        done = recmill_command("train", "shop.toml", "--model", KNN, "--no-prefect", "--json", python=["-Ximporttime"])
        assert done.returncode == 0, done.stderr[-2000:]
        statuses = {stage["name"]: stage["status"] for stage in json.loads(done.stdout)["stages"]}
        return statuses["train"], any(line.endswith(" torch") for line in done.stderr.splitlines())

    assert built(recmill.train("shop.toml", model=KNN)) >= {"train"}
    assert train() == ("cached", False)
    (project / "item_knn.py").write_text(EXAMPLE.read_text().replace("+ 0.1", "+ 0.2"))
    assert train() == ("built", True)


def test_an_entry_point_gives_it_a_name_and_needs_no_trust(project):
    metadata = {"METADATA": "Name: knn\nVersion: 1\n", "entry_points.txt": f"[recmill.models]\nknn = {KNN}\n"}
    write_folder(project / "knn-1.dist-info", metadata)
    sys.path.append(str(project))
    assert KNN in recmill.models()["knn"]
    assert recmill.load_model(recmill.train("shop.toml", model="knn")).name == "knn"


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (KNN, {"train.neighbours": 0}, "Give a whole number from 1 to 10000"),
        (KNN, {"train.neighbors": 3}, "Did you mean train.neighbours"),
        ("item_knn:Missing", {}, "cannot be imported"),
        ("item_knn:ItemKnnSettings", {}, "not a subclass of recmill.Recommender"),
        (torch.nn.Linear(1, 1), {}, "model cannot be Linear"),
        (torch.nn.Linear, {}, r"cannot be built as Linear\(n_users, n_items\)"),
    ],
)
def test_a_wrong_model_or_setting_is_a_recmill_error(project, model, settings, message):
    with pytest.raises(recmill.RecmillError, match=message):
        recmill.train("shop.toml", model=model, settings=settings)


class Factors(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.user, self.item = torch.nn.Embedding(40, 4), torch.nn.Embedding(30, 4)

    def forward(self, user, item):
        return (self.user(user) * self.item(item)).sum(dim=1)


def test_a_fitted_module_is_saved_loaded_and_asked(project):
    fitted = recmill.fit(Factors(), recmill.open_dataset(recmill.prepare("shop.toml")), settings={"train.epochs": 1})
    folder, expected = fitted.save("saved"), fitted.recommend(1)
    with pytest.raises(recmill.RecmillError, match="pickled torch module"):
        recmill.load_model(folder)
    assert recmill.load_model(folder, module=Factors()).recommend(1).equals(expected)
    assert recmill.load_model(folder, trust_code=True).recommend(1).equals(expected)
    assert recmill.evaluate(folder, trust_code=True, device="cpu").metrics["test"] == pytest.approx(
        fitted.metrics["test"], abs=1e-5
    )
    assert pickle.loads(pickle.dumps(fitted)).metrics == fitted.metrics


def test_it_and_a_module_learn_lists_too(project):
    dataset = recmill.prepare("shop.toml", settings={"task": "ranking"})
    model = recmill.load_model(recmill.train(dataset, model=KNN), trust_code=True)
    assert all(int(item) % 2 for item in model.recommend_for_history([1, 3], top=5)["item_id"])

    torch.manual_seed(0)
    settings = {"train.epochs": 10, "train.learning_rate": 0.1, "train.loss": "bpr"}
    fitted = recmill.fit(Factors(), recmill.open_dataset(dataset), settings=settings)
    assert set(fitted.recommend(1, top=2)["item_id"]) == {"13", "27"}
    assert recmill.load_model(fitted.save("saved"), module=Factors()).recommend(1).equals(fitted.recommend(1))


NETWORK = """
from typing import Annotated
import recmill
from torch import nn

class Towers(nn.Module):
    def __init__(self, n_users, n_items, width: Annotated[int, recmill.Choice([2, 4])] = 4, scale=0.1):
        super().__init__()
        self.user, self.item, self.scale = nn.Embedding(n_users, width), nn.Embedding(n_items, width), scale

    def forward(self, user, item):
        return self.scale * (self.user(user) * self.item(item)).sum(dim=1)
"""
VARIANTS = """
import numpy, scipy.sparse, torch, recmill
from item_knn import ItemKnn

class ByUser(ItemKnn):
    def score_items(self, histories):
        table = torch.arange(self.features.n_users * self.features.n_items).reshape(self.features.n_users, -1)
        return table[histories.users].float()

class Sparse(ItemKnn):
    def score_items(self, histories):
        return scipy.sparse.csr_array(super().score_items(histories))

class NumpyLog(ItemKnn):
    def fit(self, *arguments):
        super().fit(*arguments)
        return {"loss": numpy.float32(0.5)}

class Typo(ItemKnn):
    def fit(self, train, valid, context):
        return train.users

class OwnInit(ItemKnn):
    def __init__(self, alpha): ...

class Untyped(ItemKnn):
    class settings_class(recmill.Settings):
        alpha = 0.5
"""
LISTS = {"task": "ranking"}


@pytest.fixture
def variants(project):
    write_folder(project, {"variants.py": VARIANTS, "network.py": NETWORK})
    yield
    for name in ("variants", "network"):
        sys.modules.pop(name, None)


def test_a_plain_module_is_tuned_cached_and_served_by_its_class(variants):
    settings = LISTS | {"train.epochs": 10, "train.learning_rate": 0.3, "train.loss": "bpr"}
    trained = recmill.train("shop.toml", model="network:Towers", settings=settings | {"train.width": 3})
    assert torch.load(trained.path / "state_dict.pt")["user.weight"].shape == (40, 3)
    assert set(recmill.load_model("shop:network:Towers").recommend(1, top=2)["item_id"]) == {"13", "27"}
    tuned = recmill.tune("shop.toml", model="network:Towers", settings=settings | {"train.epochs": 1}, grid=True)
    assert {trial.settings["width"] for trial in tuned.trials} == {2, 4}


def test_a_visitor_is_not_given_the_last_users_list(variants):
    model = recmill.load_model(recmill.train("shop.toml", model="variants:ByUser", settings=LISTS), trust_code=True)
    with pytest.raises(recmill.RecmillError, match="cannot take a history"):
        model.recommend_for_history([1])


def test_a_stored_model_warns_when_its_source_has_changed(project, caplog):
    trained = recmill.train("shop.toml", model=KNN)
    recmill.load_model(trained, trust_code=True)
    assert "has changed" not in caplog.text
    (project / "item_knn.py").write_text(EXAMPLE.read_text().replace("+ 0.1", "+ 0.25"))
    del sys.modules["item_knn"]
    recmill.load_model(trained, trust_code=True)
    assert f"The source of {KNN} has changed" in caplog.text


def test_a_log_may_hold_numpys_numbers(variants):
    trained = recmill.train("shop.toml", model="variants:NumpyLog")
    assert json.loads((trained.path / "metrics.json").read_text())["training"]["loss"] == 0.5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("variants:Sparse", "returned a csr_array"),
        ("variants:OwnInit", "settings_class"),
        ("variants:Untyped", "Declare it as alpha: float = 0.5"),
        ("variants:Byuser", "Did you mean ByUser"),
        ("variants.ByUser", "Did you mean variants:ByUser"),
        ("./variants.py", "without a path"),
    ],
)
def test_a_first_attempts_mistakes_are_explained(variants, model, message):
    with pytest.raises(recmill.RecmillError, match=message):
        recmill.train("shop.toml", model=model, settings=LISTS)


def test_the_traceback_of_a_mistake_begins_in_the_users_code(variants):
    done = recmill_command("train", "shop.toml", "--model", "variants:Typo", "--no-prefect")
    frames = [line for line in done.stderr.splitlines() if line.startswith("  File ")]
    assert (done.returncode, len(frames), "variants.py" in frames[0]) == (1, 1, True)
