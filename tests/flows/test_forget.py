import json
import shutil
import sqlite3
import tarfile
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import recmill
from flows.runtime.runner import LocalRunner
from pipeline.stages.embeddings.vector_cache import read_vectors
from recmill import RecmillError
from tests.flows.nights import MODEL, Shop
from tests.made_up import built, flip_a_byte, manifest, prepare_own, table, write_folder
from tests.released.record import RELEASES

LEAVER = "leaver-4711"
EVERYTHING = {"remove": True, "include_pinned": True, "include_latest": True}
ITEM_STAGES = {"item-texts", "tfidf"}


def ratings(users, items=range(12), shift=0):
    rows = [(user, item, 1 + (row + item) % 5) for row, user in enumerate(users) for item in items]
    lines = (f"{user},{item},{rating}\n" for number, (user, item, rating) in enumerate(rows, shift) if number % 5)
    return "user,item,rating\n" + "".join(lines)


def write_shop(folder, with_leaver=True):
    """The leaver is in the first of two partitions, in the users and in the tags, and has an outlying rating."""
    others = [f"u{number}" for number in range(6)]
    own = ratings([LEAVER]).partition("\n")[2] + f"{LEAVER},12,99\n"
    files = {
        "interactions/day=1/part.csv": ratings(others[:3], range(13)) + own * with_leaver,
        "interactions/day=2/part.csv": ratings(others[3:]),
        "users.csv": "user,city\nu0,Oslo\n" + f"{LEAVER},Rome\n" * with_leaver,
        "items.csv": "item,title\n" + "".join(f"{item},thing {item}\n" for item in range(14)),
        "tags.csv": "user,item,tag\nu0,13,funny\nu1,0,dark\nu2,1,dark\nu2,5,funny\nu3,2,funny\nu4,3,dark\n"
        + f"{LEAVER},13,cat\n{LEAVER},0,dog\n{LEAVER},13,funny\n" * with_leaver,
        "shop.toml": "extends = 'custom'\nsource.path = '.'\ntfidf.enabled = true\ntfidf.dimension = 2\n",
    }
    return write_folder(folder, files) / "shop.toml"


def files_with(folder, text):
    """Return the files that have the text, once they are decoded."""

    def content(file):
        readers = {".parquet": pl.read_parquet, ".arrow": pl.read_ipc}
        rows = readers[file.suffix](file).rows() if file.suffix in readers else []
        return file.read_bytes() + repr(rows).encode()

    files = (file for file in folder.rglob("*") if file.is_file())
    return sorted(file for file in files if text in str(file) or text.encode() in content(file))


def artifacts(data):
    return {folder for folder in data.glob("processed/[!.]*/*") if folder.parent.name != "latest"}


def stages_of(places):
    return {Path(place).parent.name for place in places}


def cached_vectors(data):
    return np.concatenate([read_vectors(file) for file in data.glob("processed/.cache/bert/*/*/*.arrow")])


def has_vector(vectors, vector):
    return bool(np.isclose(vectors, np.asarray(vector), rtol=0, atol=1e-5).all(axis=1).any())


def test_after_a_life_cycle_no_file_has_the_id_and_nothing_else_is_lost(tmp_path, demo_settings, monkeypatch):
    recipe, data = write_shop(tmp_path / "shop"), tmp_path / "data"
    settings = demo_settings | {"bert.enabled": True, "word2vec.enabled": True, "word2vec.vectors": "train"}
    options = {"data_dir": data, "device": "cpu", "settings": settings | {"train.epochs": 1}}
    store, old = recmill.Store(data), recmill.train(recipe, model="mf", **options)
    recmill.tune(recipe, model="biases", trials=1, **options)
    lists = recmill.recommend_all(old, out=tmp_path / "lists.csv", data_dir=data)
    exported = recmill.export(old.dataset, format="lenskit", out=tmp_path / "export", data_dir=data)
    pushed = store.push("shop:mf", tmp_path / "remote")
    write_folder(tmp_path, {"b.toml": f"recipes = ['{recipe}']\nseeds = [0]\n[[rows]]\nmodel = 'mf'\n"})
    recmill.benchmark(tmp_path / "b.toml", **options)
    shutil.copytree(old.dataset, data / "processed/.building/dataset-1")
    shutil.copytree(old.path, data / "processed/.damaged/model-1" / old.path.name)
    with monkeypatch.context() as patch:
        patch.setattr("recmodels.training.fit.save_recommender", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            recmill.train(recipe, model="fm", **options)
    assert list(data.glob("processed/.work/*/*"))
    assert LEAVER in "".join(manifest(recmill.Prepared(path=old.dataset, stages=[]))["audit"]["warnings"])
    dataset, of_leaver = recmill.Prepared(path=old.dataset, stages=[]), artifacts(data)
    index = table(dataset, "users").filter(user_id=LEAVER)["user_idx"].item()
    profile = table(dataset, "embeddings/bert/users")["vector"][index]
    tags = dict(table(dataset, "embeddings/bert/tags").rows())
    assert has_vector(cached_vectors(data), profile)

    before = files_with(data, LEAVER)
    shown = store.forget(LEAVER)
    assert files_with(data, LEAVER) == before
    assert "still has them" in shown["not_reached"][str(tmp_path / "shop")]

    write_shop(tmp_path / "shop", with_leaver=False)
    new = recmill.train(recipe, model="mf", **options)
    never_held = (artifacts(data) - of_leaver) | {path for path in of_leaver if path.parent.name in ITEM_STAGES}
    result = store.forget(LEAVER, **EVERYTHING)

    assert files_with(data, LEAVER) == []
    assert LEAVER not in json.dumps(result)
    assert artifacts(data) == never_held
    assert stages_of(result["removed"]) >= {"split", "trial", "evaluate", "recommend", "benchmark", "word-vectors"}
    assert [*data.glob("processed/.work/*/*"), *data.glob("processed/.building/*")] == []
    vectors = cached_vectors(data)
    assert [has_vector(vectors, each) for each in (profile, tags["cat"], tags["funny"])] == [False, False, True]
    places = set(result["not_reached"])
    assert {str(lists.path), str(exported), pushed} <= places
    assert stages_of(places - {str(lists.path), str(exported)}) == {"dataset", "train", "evaluate", "model"}

    assert built(recmill.train(recipe, model="mf", **options)) == set()
    assert (store.path("shop:mf"), store.verify()["damage"]) == (new.path, {})
    shutil.rmtree(data / "processed/bert")
    shutil.rmtree(data / "processed/dataset")
    assert manifest(recmill.prepare(recipe, **options))["bert"]["texts_encoded"] == 0


def train(tmp_path, name, text, **settings):
    recipe = write_folder(tmp_path / name, {"interactions.csv": text, "recipe.toml": "extends = 'custom'\n"})
    settings = {key.replace("__", "."): value for key, value in settings.items()}
    options = {"source": recipe, "settings": settings, "data_dir": tmp_path / "data"}
    return recmill.train(recipe / "recipe.toml", model="popularity", **options)


@pytest.fixture
def store(tmp_path):
    return recmill.Store(tmp_path / "data")


def test_the_nightly_model_stays_although_its_gate_compared_it_with_one_that_had_the_user(tmp_path, store):
    shop, options = Shop(tmp_path), {"model": MODEL, "data_dir": tmp_path / "data"}
    shop.write(*range(10))
    old = recmill.nightly(shop.recipe, **options)
    shop.write(*range(11), change=lambda rows: rows.filter(pl.col("user_id") != 7))
    new = recmill.nightly(shop.recipe, **options)
    result = store.forget(7, remove=True)
    assert (result["kept"], result["not_reached"], str(old.path) in result["removed"]) == ({}, {}, True)
    assert len(list(tmp_path.glob("data/processed/.cache/read/*"))) > 10
    assert recmill.nightly(shop.recipe, **options).path == new.path


def test_user_7_is_neither_user_17_nor_item_7(tmp_path, store, caplog):
    train(tmp_path, "shop", ratings([17, 70, 77]) + "17,7,99\n")
    result = store.forget(7, **EVERYTHING)
    assert (result["removed"], result["kept"], result["not_reached"], result["not_found"]) == ({}, {}, {}, [1])
    assert "is in no table here" in caplog.text
    assert store.forget([7, 17])["not_found"] == [1]


def test_what_came_after_the_filter_had_dropped_the_user_stays(tmp_path, store):
    train(tmp_path, "shop", ratings([1, 2, 3]) + "7,1,5\n", filter__min_rated=2)
    result = store.forget(7, **EVERYTHING)
    assert stages_of(result["removed"]) == {"read"}


def test_a_manifest_that_gives_a_dropped_user_as_its_example_is_removed(tmp_path, store):
    rare = "".join(f"{LEAVER}{'x' * number},1,5\n" for number in range(200))
    trained = train(tmp_path, "shop", ratings([1, 2, 3]) + rare, filter__min_rated=2)
    assert trained.dataset / "manifest.json" in files_with(tmp_path / "data", f"{LEAVER}'")
    store.forget(LEAVER, **EVERYTHING)
    assert (files_with(tmp_path / "data", f"{LEAVER}'"), trained.path.exists()) == ([], True)


def test_a_recipe_limits_it_to_the_recipes_that_share_its_source(tmp_path, store, caplog):
    train(tmp_path, "other", ratings([5, 6, 7], shift=1))
    of_other = artifacts(tmp_path / "data")
    train(tmp_path, "shop", ratings([5, 6, 7]))
    train(tmp_path, "shop-lists", ratings([5, 6, 7]), task="ranking")
    assert store.forget(7)["recipes"] == ["other", "shop", "shop-lists"]
    assert "give --recipe" in caplog.text
    result = store.forget(7, recipes="shop", **EVERYTHING)
    # The two shops' users and items are numbered alike, so they have this one stage in common.
    assert artifacts(tmp_path / "data") == {path for path in of_other if path.parent.name != "attributes"}
    assert set(result["kept"].values()) == {"has the same id, but belongs to another recipe"}
    assert str(tmp_path / "other") not in result["not_reached"]
    with pytest.raises(RecmillError, match=r"nothing of a recipe called shpo.\nIts recipes are: other"):
        store.forget(7, recipes=["shpo"])


def test_the_command_asks_first_and_keeps_what_is_pinned_or_in_service(tmp_path, store, cli, monkeypatch):
    pinned = train(tmp_path, "shop", ratings([5, 6, LEAVER]))
    store.pin(pinned.dataset)
    served, everything = train(tmp_path, "shop", ratings([4, 5, 6, LEAVER])), artifacts(tmp_path / "data")
    for arguments in ([], ["--yes", "--dry-run"]):
        status, out, err = cli("forget", LEAVER, *arguments)
        assert (status, "Would remove" in out, LEAVER in out + err) == (0, True, False)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: False)
    assert "Nothing was removed" in cli("forget", LEAVER)[1]
    assert artifacts(tmp_path / "data") == everything

    monkeypatch.setattr("typer.confirm", lambda *_, **__: True)
    _, out, err = cli("forget", LEAVER)
    assert artifacts(tmp_path / "data") == {pinned.dataset, served.path, served.dataset}
    assert f"{served.path} is in service as shop:popularity" in out
    assert "Warning: Their data stays in 3 of the artifacts" in err
    assert len(recmill.load_model(served.path).recommend("5", top=1)) == 1

    assert json.loads(cli("forget", LEAVER, "--yes", "--include-pinned", "--json")[1])["done"]
    assert artifacts(tmp_path / "data") == {served.path, served.dataset}
    cli("forget", LEAVER, "--yes", "--include-latest")
    assert (artifacts(tmp_path / "data"), list(tmp_path.glob("data/processed/latest/*/*"))) == (set(), [])
    assert cli("forget", " ")[0] == 2
    assert train(tmp_path, "shop", ratings([4, 5, 6])).path == store.path("shop:popularity")


def test_a_source_is_searched_in_the_rows_that_its_recipe_leaves_out(tmp_path, store):
    train(tmp_path, "shop", ratings([5, 6, 7]), source__where="user != 7")
    result = store.forget(7)
    assert (result["removed"], list(result["not_reached"])) == ({}, [str(tmp_path / "shop")])


def test_a_parsed_partition_that_only_quotes_the_id_of_a_bad_row_is_removed(tmp_path, store):
    files = {"interactions/1.csv": ratings([5, 6]) + f"5,1,{LEAVER}\n", "interactions/2.csv": ratings([8])}
    prepare_own(tmp_path, files, {"source.bad_rows": "skip"})
    assert files_with(tmp_path / "data", LEAVER)
    store.forget(LEAVER, remove=True)
    assert files_with(tmp_path / "data", LEAVER) == []


def test_a_download_is_removed_and_a_file_placed_by_hand_is_listed(tmp_path, store, host):
    host.files["/shop.csv"], data = ratings([5, 6, LEAVER]).encode(), tmp_path / "data"
    placed = write_folder(data / "raw", {"mine.csv": ratings([4, LEAVER])}) / "mine.csv"
    for source in (placed, f"{host.url}/shop.csv"):
        prepared = recmill.prepare("custom", source=source, data_dir=data)
    (prepared.path / "notes.txt").write_text("mine")
    result = store.forget(LEAVER, **EVERYTHING)
    assert set(result["not_reached"]) == {str(placed), f"{host.url}/shop.csv", str(prepared.path)}
    assert files_with(data / "raw", LEAVER) == [placed]
    host.files["/shop.csv"] = ratings([5, 6]).encode()
    assert table(recmill.prepare("custom", source=source, data_dir=data), "users")["user_id"].to_list() == ["5", "6"]


def test_only_the_snapshot_that_has_the_user_is_removed(tmp_path, store):
    data = tmp_path / "data"
    for name, users in (("shop", [5, LEAVER]), ("other", [5, 6])):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database, database:
            database.execute("CREATE TABLE interactions (customer TEXT, item TEXT, rating TEXT)")
            rows = [line.split(",") for line in ratings(users).splitlines()[1:]]
            database.executemany("INSERT INTO interactions VALUES (?, ?, ?)", rows)
        recmill.prepare("custom", source=tmp_path / f"{name}.db", data_dir=data)
    assert list(store.forget(LEAVER, remove=True)["not_reached"]) == [str(tmp_path / "shop.db")]
    assert (files_with(data, LEAVER), len(list(data.glob("raw/snapshots/*")))) == ([], 1)


def test_a_table_of_ids_that_is_damaged_counts_as_having_the_user(tmp_path, store):
    trained = train(tmp_path, "shop", ratings([5, 6, 7]))
    flip_a_byte(trained.dataset / "users.parquet")
    store.forget(7, **EVERYTHING)
    assert artifacts(tmp_path / "data") == set()


def test_it_waits_for_a_running_job_and_removes_what_that_made(tmp_path, store, monkeypatch):
    build, results = LocalRunner.build, []
    forgetting = threading.Thread(target=lambda: results.append(store.forget(7, **EVERYTHING)))
    is_waiting = threading.Event()
    monkeypatch.setattr("pipeline.store.locks.log.info", lambda text, *_: "waiting" in text and is_waiting.set())

    def build_beside_forget(runner, plan, cached):
        if plan.stages[-1].name == "model":
            forgetting.start()
            assert is_waiting.wait(60)
        return build(runner, plan, cached)

    monkeypatch.setattr(LocalRunner, "build", build_beside_forget)
    trained = train(tmp_path, "shop", ratings([5, 6, 7]))
    forgetting.join()
    assert (str(trained.path) in results[0]["removed"], artifacts(tmp_path / "data")) == (True, set())


def test_prefects_messages_lose_the_id_while_its_server_has_the_database_open(tmp_path, store):
    name, home = "zoë_4711", tmp_path / "data/prefect"
    write_folder(tmp_path / "data", {"processed/.keep": "", "prefect/server.log": f"user {name!r} failed\n"})
    messages = [f"The rating 99 of user {name!r} for item 'a'", f"user 'b' and item {name!r}"]
    with closing(sqlite3.connect(home / "prefect.db", isolation_level=None)) as server:
        server.executescript("PRAGMA journal_mode = WAL; CREATE TABLE log (message); CREATE TABLE artifact (data)")
        server.execute("INSERT INTO log VALUES (?)", messages[:1])
        server.execute("INSERT INTO artifact VALUES (?)", [json.dumps(messages[0].replace("_", "\\_"))])
        assert len(store.forget(name, remove=True)["removed"]) == 2
        assert files_with(home, "4711") == []
        redacted = "The rating 99 of user '[forgotten]' for item 'a'"
        assert json.loads(server.execute("SELECT data FROM artifact").fetchone()[0]) == redacted
        server.execute("INSERT INTO log VALUES (?)", messages[1:])
        assert store.forget(name)["removed"] == {}


def test_a_store_of_release_0_1_0(tmp_path, store):
    with tarfile.open(RELEASES / "0.1.0/stored.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    tags = pl.read_parquet(store.path("labels") / "profile_tags.parquet")
    assert store.forget("nobody", **EVERYTHING)["removed"] == {}
    result = store.forget(tags["user_id"][0], **EVERYTHING)
    assert (result["recipes"], artifacts(tmp_path / "data")) == (["labels", "ratings"], set())
    assert list(tmp_path.glob("data/raw/own/*/*")) == []
