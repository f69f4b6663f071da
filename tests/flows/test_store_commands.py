import hashlib
import os
import shutil
import time
from pathlib import Path

import pytest

from pipeline.store.location import ArtifactLocation
from pipeline.store.locks import locked
from tests.made_up import flip_a_byte, shop_csv


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data/processed"


def age(store, days=8):
    for path in store.rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def test_ls_and_show_trace_a_model_to_its_download(ok, host):
    content = host.files["/ratings.csv"] = shop_csv().encode()
    trained = ok("train", "custom", "--source", f"{host.url}/ratings.csv", "--model", "popularity", "--json")
    listed = {entry["path"]: entry["latest"] for entry in ok("ls", "--json")["artifacts"]}
    assert listed == {trained["path"]: ["custom:popularity"], trained["dataset"]: ["custom"]}
    assert "custom, 300 rows" in ok("ls")
    lineage = ok("show", Path(trained["path"]).name[:8], "--json")
    assert [step["stage"] for step in lineage["stages"]] == [stage["name"] for stage in reversed(trained["stages"])]
    assert lineage["sources"]["source"]["hash"] == hashlib.sha256(content).hexdigest()
    assert f"{host.url}/ratings.csv, 20" in ok("show", "custom:popularity")


def test_diff_counts_by_ids(ok, shop):
    by_hash = ("--set", "split.kind=hash")
    first = ok("prepare", shop, *by_hash)
    assert ok("diff", first, "shop") == "Their files are the same."
    rows = shop_csv(extra=[("-1", 0, 3), ("-1", "new", 3)]).replace("\n0,0,1\n", "\n").replace("\n0,1,3\n", "\n0,1,4\n")
    shop.with_name("interactions.csv").write_text(rows)
    ok("prepare", shop, *by_hash, "--set", "attributes.year_bucket=1")
    found = ok("diff", first, "shop", "--json")
    assert found["settings"] == {"attributes.year_bucket": [5, 1]}
    assert found["files"]["interactions.parquet"] == [300, 301]
    changes = {"users added": 1, "items added": 1, "interactions added": 2, "interactions removed": 1}
    assert found["rows"] == changes | {"interactions with another label or rating": 1}
    assert "interactions removed" in ok("diff", first, "shop")


def test_a_dry_run_builds_nothing_and_is_no_use(ok, shop, store):
    assert "it has not been built before" in ok("prepare", shop, "--dry-run")
    assert not list(store.glob("[!.]*"))
    folder = Path(ok("prepare", shop))
    age(store)
    assert ok("prepare", shop, "--dry-run", "--json")["path"] == str(folder)
    assert folder.stat().st_mtime < time.time() - 86_400


def test_verify_finds_damage_that_keeps_the_size_and_repairs_it(cli, ok, host, tmp_path, store):
    host.files["/ratings.csv"] = shop_csv().encode()
    trained = ok("train", "custom", "--source", f"{host.url}/ratings.csv", "--model", "biases", "--json")
    assert ok("verify").endswith("none damaged.")
    files = [Path(trained["dataset"]) / "interactions.parquet", Path(trained["path"]) / "predictions.parquet"]
    files += (tmp_path / "data/raw/own").rglob("*.csv")
    before = [file.read_bytes() for file in files]
    for file in files:
        flip_a_byte(file)
    [manifest] = store.glob("read/*/manifest.json")
    manifest.write_text("{")
    status, out, _ = cli("verify")
    assert (status, [file for file in (*files, manifest) if str(file) not in out]) == (1, [])
    assert ok("verify", "--repair").endswith("all repaired.")
    assert [file.read_bytes() for file in files] == before
    assert ok("verify").endswith("none damaged.")


def test_what_cannot_be_rebuilt_is_told_and_kept_aside(cli, ok, shop, store):
    folder = Path(ok("prepare", shop))
    flip_a_byte(folder / "users.parquet")
    shop.with_name("interactions.csv").write_text(shop_csv(users=31))
    status, out, _ = cli("verify", "--repair")
    assert (status, f"{folder} could not be had again" in out) == (1, True)
    assert list(store.glob(f".damaged/*/{folder.name}/interactions.parquet"))
    assert cli("verify")[0] == 1
    ok("prepare", shop)
    ok("verify")


def test_gc_removes_only_what_nobody_needs(ok, shop, store, tmp_path):
    names = ["unused", "pinned", "used", "locked", "annotated", "by hand", "latest"]
    folders = {name: Path(ok("prepare", shop, "--set", f"seed={seed}")) for seed, name in enumerate(names)}
    ok("pin", folders["pinned"].name)
    (folders["annotated"] / "notes.txt").write_text("mine")
    ArtifactLocation.of(folders["by hand"]).provenance_file.unlink()
    for folder in (".building/read-1", ".work/train-1", ".building/read-2", ".cache/bert/old", "mine/stuff"):
        (store / folder).mkdir(parents=True)
    age(store)
    ok("path", folders["used"])
    (store / ".work/train-2").mkdir()

    with locked(ArtifactLocation.of(folders["locked"]).lock_file, ""), locked(store / ".locks/read-2", ""):
        foreseen = ok("gc", "--dry-run", "--json")
        assert folders["unused"].exists()
        assert ok("gc", "--json") == foreseen
    assert [name for name in names if not folders[name].exists()] == ["unused"]
    left = {path.relative_to(store).as_posix() for path in store.glob("[.m][bwci]*/*") if path.is_dir()}
    assert left == {".building/read-2", ".work/train-2", ".cache/bert", "mine/stuff"}
    assert {stage["status"] for stage in ok("prepare", shop, "--set", "seed=6", "--json")["stages"]} == {"cached"}
    ok("verify")

    ok("pin", folders["pinned"], "--remove")
    age(store)
    assert {str(folders[name]) for name in ("pinned", "used", "locked")} <= set(ok("gc", "--json")["removed"])


def test_gc_keeps_a_latest_models_dataset_and_one_that_was_just_replaced(ok, shop, store):
    trained = ok("train", shop, "--model", "popularity", "--json")
    replaced = ok("prepare", shop, "--set", "seed=1")
    age(store)
    ok("prepare", shop, "--set", "seed=2")
    assert ok("gc", "--json") == {"removed": [], "bytes": 0}
    age(store)
    removed = ok("gc", "--json")["removed"]
    assert (replaced in removed, trained["dataset"] in removed) == (True, False)


def test_the_vector_cache_is_verified_and_kept_while_in_use(cli, ok, demo, store):
    shutil.copytree(demo.path.parents[1], store)
    age(store)
    ok("gc")
    [file, *_] = store.glob(".cache/bert/*/*/*.arrow")
    flip_a_byte(file)
    assert f"{file} has changed" in cli("verify")[1]
    ok("verify", "--repair")
    assert not file.exists()


@pytest.mark.parametrize("command", ["verify", "gc"])
def test_a_data_directory_without_a_store_is_a_mistake(cli, command):
    assert "has no store" in cli(command)[2]
