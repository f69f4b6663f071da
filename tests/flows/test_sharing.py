"""Push and pull, through a folder and through a real S3 server."""

import json
import shutil
from pathlib import Path

import pytest
from pyarrow import fs

from tests.made_up import flip_a_byte


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.servers)])
def test_a_model_and_its_dataset_arrive_whole_or_not_at_all(cli, ok, shop, tmp_path, request, kind):
    files, root = (
        (request.getfixturevalue("s3"), "bucket/team") if kind == "s3" else (fs.LocalFileSystem(), tmp_path / "s")
    )
    address, elsewhere = f"s3://{root}" if kind == "s3" else root, ("--data-dir", tmp_path / "other")
    trained = ok("train", shop, "--model", "biases", "--json")
    assert "has no dataset or model called shop:biases" in cli("pull", "shop:biases", address, *elsewhere)[2]
    assert ok("push", "shop:biases", address) == f"{address}/model/{Path(trained['path']).name}"

    with files.open_output_stream(f"{root}/model/{Path(trained['path']).name}/weights.npz") as stream:
        stream.write(b"x" * (Path(trained["path"]) / "weights.npz").stat().st_size)
    status, _, err = cli("pull", "shop:biases", address, *elsewhere)
    assert (status, "weights.npz is missing or damaged" in err) == (2, True)
    assert ok("ls", "--json", *elsewhere) == {"artifacts": []}

    ok("push", "shop", address, "--model", "biases")
    pulled = ok("pull", "shop:biases", address, *elsewhere)
    assert ok("path", "shop:biases", *elsewhere) == pulled
    assert contents(pulled) == contents(trained["path"])
    dataset = Path(ok("path", Path(trained["dataset"]).name, *elsewhere))
    flip_a_byte(dataset / "users.parquet")
    ok("verify", "--repair", *elsewhere)
    assert contents(dataset) == contents(trained["dataset"])


def test_a_push_that_breaks_off_leaves_no_manifest_and_no_name(cli, ok, shop, tmp_path):
    key = Path(ok("prepare", shop)).name
    (tmp_path / "s/dataset" / key / "users.parquet").mkdir(parents=True)
    assert cli("push", "shop", tmp_path / "s")[0] == 2
    assert list(tmp_path.glob("s/**/interactions.parquet"))
    assert not list(tmp_path.glob("s/**/*.json"))


def test_damage_is_not_pushed(cli, ok, shop, tmp_path):
    flip_a_byte(Path(ok("prepare", shop)) / "users.parquet")
    assert "users.parquet is damaged" in cli("push", "shop", tmp_path / "s")[2]
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("fault", ["name outside", "newer"])
def test_a_manifest_that_cannot_be_followed_is_refused(cli, ok, shop, tmp_path, fault):
    ok("prepare", shop)
    file = Path(ok("push", "shop", tmp_path / "s")) / "manifest.json"
    manifest = json.loads(file.read_text())
    shutil.copy(file.with_name("users.parquet"), file.parents[1] / "stray")
    outside = {"files": {"../stray": manifest["files"]["users.parquet"]}}
    file.write_text(json.dumps(manifest | ({"format_version": 2} if fault == "newer" else outside)))
    status, _, err = cli("pull", "shop", tmp_path / "s", "--data-dir", tmp_path / "other")
    assert (status, ("format version 2" if fault == "newer" else "has no whole") in err) == (2, True)
    assert not list(tmp_path.glob("other/**/stray"))
