"""A model's exported vectors give the lists that it recommends. The data are made up."""

import shlex
from pathlib import Path

import faiss
import numpy as np
import polars as pl
import pytest

import recmill
from recmodels.registry import MODELS, find_class
from tests.made_up import csv_text, write_folder
from tests.test_docs import example

WITH_VECTORS = ["bpr", "content", "ials", "lightgcn", "mf", "sasrec"]


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("vectors"), np.random.default_rng(0)
    rows = [
        (f"{user:03}", f"i{item}", random.integers(1, 6), 1000 + time)
        for user in range(40)
        for time, item in enumerate(random.choice(40, 12, replace=False))
    ]
    items = [(f"i{item}", f"thing {item}", f"kind{item % 5}", f"colour{item // 5}") for item in range(40)]
    files = {
        "interactions.csv": csv_text("user_id,item_id,rating,timestamp", rows),
        "items.csv": csv_text("item_id,title,kind,colour", items),
    }
    source = write_folder(root / "shop", files)
    return {
        task: recmill.prepare("custom", source=source, settings={"task": task}, data_dir=root)
        for task in ("ranking", "ratings")
    }


def trained(dataset, model):
    settings = {"train.dimension": 8} | ({} if model == "ials" else {"train.epochs": 1})
    return recmill.train(dataset, model=model, settings=settings, data_dir=dataset.path.parents[2])


def test_every_model_that_offers_vectors_is_tested():
    classes = {name: find_class(name, "ranking") for name in MODELS}
    default = recmill.Recommender.user_item_vectors
    assert sorted(name for name, model in classes.items() if model.user_item_vectors is not default) == WITH_VECTORS


@pytest.mark.parametrize(("name", "task"), [*((name, "ranking") for name in WITH_VECTORS), ("mf", "ratings")])
def test_faiss_finds_the_same_top_10(datasets, tmp_path, monkeypatch, name, task):
    monkeypatch.setattr("recmodels.serving.vectors.USERS_PER_BLOCK", 7)
    model = recmill.load_model(trained(datasets[task], name))
    folder = model.export_vectors(tmp_path / "vectors")
    users, items, seen = (pl.read_parquet(folder / f"{table}.parquet") for table in ("users", "items", "seen"))
    assert (users.height, items.height, seen.height) == (40, 40, 40 * 12)
    index = faiss.IndexFlatIP(items["vector"].dtype.size)
    index.add(items["vector"].to_numpy())
    products, positions = index.search(users["vector"].to_numpy(), 10 + 12)
    for user, product, position in zip(users["user_id"], products, positions, strict=True):
        found = pl.DataFrame({"item_id": items["item_id"].gather(position), "score": product})
        found = found.join(seen.filter(user_id=user), on="item_id", how="anti", maintain_order="left").head(10)
        expected = model.recommend(user)
        assert found["item_id"].to_list() == expected["item_id"].to_list()
        assert found["score"].to_numpy() == pytest.approx(expected["score"].to_numpy(), abs=1e-4)


def test_the_command_writes_a_folder_that_names_its_model(cli, ok, datasets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = trained(datasets["ranking"], "ials").path
    folder = tmp_path / f"{model.name}-vectors"
    assert ok("export", model, "--format", "vectors") == str(folder)
    for file in ("users", "items", "seen"):
        metadata = pl.read_parquet_metadata(folder / f"{file}.parquet")
        assert (metadata["model"], metadata["model_key"]) == ("ials", model.name)
    assert pl.read_parquet(folder / "items.parquet").filter(item_id="i7")["title"].item() == "thing 7"
    assert "not an empty folder" in cli("export", model, "--format", "vectors")[2]
    assert "Leave out --source and --set" in cli("export", model, "--format", "vectors", "--set", "seed=1")[2]
    assert "is a dataset" in cli("export", datasets["ranking"].path, "--format", "vectors")[2]


def test_a_model_without_vectors_is_refused_and_leaves_no_folder(cli, datasets, tmp_path):
    model = recmill.train(datasets["ranking"], model="item-knn", data_dir=tmp_path / "data")
    status, _, err = cli("export", model.path, "--format", "vectors", "--out", tmp_path / "out/vectors")
    assert (status, "not a dot product" in err) == (2, True)
    assert all(name in err for name in WITH_VECTORS)
    assert list((tmp_path / "out").iterdir()) == []


def test_the_examples_of_the_docs_run(ok, shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(user, (user * step) % 23) for user in range(1, 21) for step in range(1, 6)]
    write_folder(shop.parent, {"interactions.csv": csv_text("user_id,item_id", rows)})
    model = recmill.load_model(recmill.train(shop, model="ials", settings={"task": "ranking", "latest.name": "shop"}))
    for command in example("serving.md", "sh").splitlines():
        arguments = shlex.split(command)[1:]
        assert Path(ok(*arguments, "--no-prefect")).exists()
    names = {}
    exec(example("serving.md", "python"), names)
    assert names["top"] == model.recommend("17")["item_id"].to_list()


@pytest.mark.parametrize("name", ["ials", "mf"])
def test_the_vectors_follow_the_histories_of_a_later_dataset(datasets, tmp_path, name):
    rows = [("new", "i1"), ("new", "i2"), ("new", "i3"), *((f"{u:03}", f"i{i}") for u in (31, 7) for i in range(u, 39))]
    source = write_folder(tmp_path / "later", {"interactions.csv": csv_text("user_id,item_id", rows)})
    later = recmill.prepare("custom", source=source, settings={"task": "ranking"}, data_dir=tmp_path / "data")
    model = recmill.load_model(trained(datasets["ranking"], name), dataset=later)
    folder = model.export_vectors(tmp_path / "vectors")
    users, items = (pl.read_parquet(folder / f"{table}.parquet") for table in ("users", "items"))
    assert set(users["user_id"]) == {"007", "031"} | ({"new"} if name == "ials" else set())
    for user, vector in users.rows():
        expected = model.score([user] * items.height, items["item_id"])
        assert items["vector"].to_numpy() @ vector == pytest.approx(expected, abs=1e-4)
