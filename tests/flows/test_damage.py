"""A file that differs from its manifest is never built from, and never passed on as good."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import recmill
from pipeline.store import hashing
from recmodels.__main__ import main as train_on_a_bare_node
from tests.made_up import built, file_hashes, flip_a_byte


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("RECMILL_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def trained(shop, data):
    return recmill.train(shop, model="biases")


@pytest.fixture(params=["written", "rotted"])
def flip(request, rot):
    return rot if request.param == "rotted" else flip_a_byte


@pytest.fixture
def rot(data, monkeypatch):
    """Flip a bit as a failing disk does, so that the hashes saved for the file and its hard links still look valid."""
    monkeypatch.setattr(hashing, "SETTLE_NANOSECONDS", 0)

    def rot(file, change=flip_a_byte):
        healthy = hashing.hash_file(file)
        change(file)
        with monkeypatch.context() as patch:
            patch.setattr(hashing, "hash_file", lambda _: healthy)
            for link in (path for path in data.parent.rglob(file.name) if path.samefile(file)):
                hashing.FileHashes(data / "processed/.hashes", rereads=True).of(link)

    return rot


def test_a_model_is_trained_on_a_rebuilt_dataset_and_not_on_the_damaged_one(shop, data, tmp_path, flip, caplog):
    dataset = recmill.prepare(shop).path
    flip(dataset / "interactions.parquet")
    trained, healthy = (recmill.train(shop, model="biases", data_dir=where) for where in (data, tmp_path / "healthy"))
    assert f"{dataset} is damaged, so it is made again" in caplog.text
    assert (trained.path.name, file_hashes(trained)) == (healthy.path.name, file_hashes(healthy))
    assert recmill.Store().verify()["damage"] == {}


def test_a_raw_file_that_rotted_is_not_read_under_its_old_hash(shop, data, rot):
    first = recmill.prepare(shop).path
    rot(shop.with_name("interactions.csv"), lambda file: file.write_text(file.read_text().replace(",3\n", ",2\n", 1)))
    assert recmill.prepare(shop).path == first
    [read] = data.glob("processed/read/*")
    shutil.rmtree(read)
    assert recmill.prepare(shop).path != first
    assert not read.exists()


@pytest.mark.parametrize(
    ("file", "stages"), [("metrics.json", {"model"}), ("weights.npz", {"train", "model"}), ("manifest.json", {"model"})]
)
def test_the_same_command_rebuilds_a_damaged_model_and_no_more(shop, trained, file, stages):
    path = trained.path / file
    before = path.read_bytes()
    if file == "manifest.json":
        path.write_bytes(before.replace(b'"rmse": 1', b'"rmse": 0', 1))
    else:
        flip_a_byte(path)
    assert path.read_bytes() != before
    again = recmill.train(shop, model="biases")
    assert (built(again), again.metrics, path.read_bytes()) == (stages, trained.metrics, before)


def test_a_cached_run_reads_no_file_of_the_store_again(shop, trained, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLE_NANOSECONDS", 0)
    recmill.train(shop, model="biases")
    monkeypatch.setattr(hashing, "hash_file", lambda path: pytest.fail(f"{path} was read"))
    assert not built(recmill.train(shop, model="biases"))


@pytest.mark.parametrize("finder", ["verify", "load_model"])
def test_rot_that_a_reader_has_found_is_rebuilt_by_the_next_run(shop, trained, rot, cli, finder):
    rot(trained.path / "metrics.json")
    assert not built(recmill.train(shop, model="biases"))
    assert cli(*{"verify": ["verify"], "load_model": ["recommend", trained.path, "--user", 1]}[finder])[0] in (1, 2)
    assert built(recmill.train(shop, model="biases")) == {"model"}


@pytest.mark.parametrize(("is_copy", "remedy"), [(False, "verify --repair"), (True, "Copy the folder again")])
def test_a_damaged_dataset_folder_is_refused_by_all_that_read_it(trained, tmp_path, flip, capsys, is_copy, remedy):
    folder = Path(shutil.copytree(trained.dataset, tmp_path / "copy")) if is_copy else trained.dataset
    for use in (
        lambda: recmill.train(folder, model="popularity"),
        lambda: recmill.evaluate(trained, dataset=folder, settings={"train.catalogue_users": 3}),
        lambda: recmill.open_dataset(folder),
        lambda: recmill.export(folder, format="lenskit", out=tmp_path / "out"),
        lambda: recmill.Store().push(folder, tmp_path / "out"),
    ):
        flip(folder / "users.parquet")
        with pytest.raises(recmill.RecmillError, match=rf"(?s)users\.parquet is damaged.*{remedy}"):
            use()
        flip_a_byte(folder / "users.parquet")
    flip_a_byte(folder / "users.parquet")
    assert train_on_a_bare_node([str(folder), "--model", "popularity", "--out", str(tmp_path / "out")]) == 2
    assert "users.parquet is damaged" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_damaged_model_folder_is_refused_by_all_that_read_it(trained, tmp_path, flip):
    for use in (
        lambda: recmill.load_model(trained),
        lambda: recmill.recommend_all(trained, out=tmp_path / "top.parquet"),
        lambda: recmill.evaluate(trained, settings={"train.catalogue_users": 3}),
        lambda: recmill.report(trained, out=tmp_path / "report.html"),
        lambda: recmill.Store().push(trained, tmp_path / "shared"),
    ):
        flip(trained.path / "model.json")
        with pytest.raises(recmill.RecmillError, match=r"model\.json is damaged"):
            use()
        flip_a_byte(trained.path / "model.json")


def test_cached_lists_are_made_again_and_not_copied_damaged(trained, data, tmp_path, flip):
    recmill.recommend_all(trained, out=tmp_path / "first.parquet")
    flip(next(data.glob("processed/recommend/*/*.parquet")))
    recmill.recommend_all(trained, out=tmp_path / "second.parquet")
    assert pl.read_parquet(tmp_path / "second.parquet").equals(pl.read_parquet(tmp_path / "first.parquet"))


def test_a_benchmark_is_not_computed_from_damaged_predictions(shop, trained, tmp_path, rot):
    (tmp_path / "mine.toml").write_text(f"recipes = ['{shop}']\nseeds = [0]\n[[rows]]\nmodel = 'biases'\n")
    model = Path(recmill.benchmark(tmp_path / "mine.toml").cells[0]["path"])
    shutil.rmtree(model.parents[1] / "benchmark")
    rot(model / "predictions.parquet")
    with pytest.raises(recmill.RecmillError, match=r"predictions\.parquet is damaged"):
        recmill.benchmark(tmp_path / "mine.toml")
    recmill.benchmark(tmp_path / "mine.toml")
    assert recmill.Store().verify()["damage"] == {}


def test_a_changed_manifest_is_damage_in_a_store_and_a_warning_in_a_copy(trained, tmp_path, caplog):
    file = trained.dataset / "manifest.json"
    manifest = json.loads(file.read_text())
    manifest["recipe"]["seed"] += 1
    file.write_text(json.dumps(manifest))
    for use in (recmill.open_dataset, lambda folder: recmill.train(folder, model="popularity")):
        with pytest.raises(recmill.RecmillError, match=r"manifest\.json is damaged"):
            use(trained.dataset)
    assert list(recmill.Store().verify()["damage"]) == [str(file)]
    recmill.open_dataset(shutil.copytree(trained.dataset, tmp_path / "copy"))
    assert "Unless you edited it" in caplog.text


def test_pulling_again_replaces_a_damaged_copy(trained, tmp_path):
    recmill.Store().push("shop", tmp_path / "shared")
    other = recmill.Store(tmp_path / "other")
    flip_a_byte(other.pull("shop", tmp_path / "shared") / "users.parquet")
    pulled = other.pull("shop", tmp_path / "shared")
    assert (pulled / "users.parquet").read_bytes() == (trained.dataset / "users.parquet").read_bytes()


def test_opening_a_copy_makes_no_data_directory(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLE_NANOSECONDS", 0)
    recmill.open_dataset(shutil.copytree(trained.dataset, tmp_path / "copy"), data_dir=tmp_path / "none")
    assert not (tmp_path / "none").exists()
