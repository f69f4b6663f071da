"""The files. benchmarks/exports.py tries them in the frameworks themselves."""

import csv
import json
import re
from pathlib import Path

import polars as pl
import pytest
import yaml

import recmill
from tests import made_up

SPLITS = ("train", "valid", "test")


def atomic(folder, suffix):
    with (folder / f"recmill/recmill.{suffix}").open(newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def test_recbole_gets_the_same_splits_negatives_and_vectors(ok, demo, tmp_path):
    out = Path(ok("export", demo.path, "--format", "recbole", "--out", tmp_path / "out"))
    for (split,), rows in made_up.table(demo, "interactions").group_by("split"):
        found = [tuple(map(int, list(row.values())[:3])) for row in atomic(out, f"{split}.inter")]
        assert found == rows.select("user_idx", "item_idx", "label").rows()
    vectors = [[*map(float, row["item_bert:float_seq"].split())] for row in atomic(out, "item_bert")]
    assert made_up.table(demo, "embeddings/bert/items")["vector"].to_numpy() == pytest.approx(
        pl.Series(vectors).list.to_array(len(vectors[0])).to_numpy()
    )
    genres = made_up.table(demo, "item_attributes").filter(item_idx=5, field="genre")["attribute_idx"]
    assert atomic(out, "item")[5]["item_genre:token_seq"].split() == [f"a{genre}" for genre in genres]
    config = yaml.safe_load((out / "config.yaml").read_text())
    assert config["load_col"]["inter"] == ["user_id", "item_id", "label"]
    assert isinstance(config["weight_decay"], float)
    for suffix, columns in list(config["load_col"].items())[1:]:
        assert [name.partition(":")[0] for name in atomic(out, suffix)[0]] == columns


def test_no_text_of_a_users_reaches_recboles_reader_and_oversampling_does(ok, shop, tmp_path):
    items = 'item_id,"a\tb: c",a b c,price\n1,"""NA",x,2.5\n2,NA,y,-10.0\n'
    made_up.write_folder(shop.parent, {"items.csv": items, "interactions.csv": made_up.shop_csv(users=31)})
    arguments = (shop, "--set", "oversample.enabled=true")
    out = Path(ok("export", *arguments, "--format", "recbole", "--out", tmp_path / "out", "--no-prefect"))
    assert list(atomic(out, "item")[1]) == [
        "item_id:token",
        "item_a_b_c:token",
        "item_a_b_c_:token",
        "item_price:float",
    ]
    assert [row["item_price:float"] for row in atomic(out, "item")[:3]] == ["", "0.25", "-1.0"]
    train = pl.read_parquet(Path(ok("prepare", *arguments)) / "interactions.parquet").filter(split="train")
    assert len(atomic(out, "train.inter")) == train["repeat"].sum() > train.height


def test_lenskit_gets_positives_once_and_negatives_apart(ok, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = Path(ok("export", demo.path, "--format", "lenskit"))
    for (split, label), rows in made_up.with_ids(demo).group_by("split", "label", maintain_order=True):
        found = pl.read_parquet(out / f"{split}{'_negatives' * (1 - label)}.parquet")
        assert found.select("user_id", "item_id").equals(rows.select("user_id", "item_id"))
    assert pl.read_parquet(out / "items.parquet")["bert"].equals(made_up.table(demo, "embeddings/bert/items")["vector"])


def test_a_mistake_leaves_nothing_and_overwrites_nothing(cli, demo, tmp_path):
    assert "Choose recbole or lenskit" in cli("export", demo.path, "--format", "csv")[2]
    assert cli("export", "nothing", "--format", "lenskit", "--out", tmp_path / "out")[0] == 2
    assert not list(tmp_path.iterdir())
    assert "not an empty folder" in cli("export", demo.path, "--format", "lenskit", "--out", demo.path)[2]


def export_lists(tmp_path, framework, settings):
    files = {"interactions.txt": "u d c b a e\nv a\n", "items.csv": "item\nf\n"}
    dataset = made_up.prepare_own(tmp_path, files, {"source.layout": "sequences", **settings})
    return recmill.export(dataset.path, format=framework, out=tmp_path / "out", data_dir=tmp_path / "data")


def test_recbole_gets_each_next_item_with_the_items_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.export.recbole.MAX_HISTORY", 3)
    out = export_lists(tmp_path, "recbole", {"task": "next-item"})
    rows = {split: [tuple(row.values()) for row in atomic(out, f"{split}.inter")] for split in SPLITS}
    assert rows == {
        "train": [("0", "3", "2"), ("0", "3 2", "1")],
        "valid": [("0", "3 2 1", "0")],
        "test": [("0", "2 1 0", "4")],
    }
    assert 'run_recbole("SASRec"' in (out / "run.py").read_text()


def test_recbole_ranks_the_whole_catalogue_and_prints_no_test_metrics_without_test_rows(tmp_path):
    out = export_lists(tmp_path, "recbole", {"task": "ranking", "split.test": 0})
    assert [len(atomic(out, name)) for name in ("train.inter", "valid.inter", "test.inter", "item")] == [5, 1, 0, 6]
    config = yaml.safe_load((out / "config.yaml").read_text())
    assert config["load_col"] == {"inter": ["user_id", "item_id"], "item": ["item_id"]}
    assert (config["eval_args"], config["benchmark_filename"]) == ({"mode": "full"}, ["train", "valid", "valid"])
    assert 'run_recbole("BPR", "recmill", ["config.yaml"])["best_valid_result"]' in (out / "run.py").read_text()


@pytest.mark.parametrize(("test", "training", "held_out"), [(0.2, ["train", "valid"], "test"), (0, ["train"], "valid")])
def test_lenskit_treats_lists_as_implicit_and_measures_the_last_split(tmp_path, test, training, held_out):
    out = export_lists(tmp_path, "lenskit", {"task": "ranking", "split.test": test})
    constants = re.findall(r"^(?:TRAINING|HELD_OUT) = (.*)", (out / "run.py").read_text(), re.MULTILINE)
    assert [*map(json.loads, constants)] == [[f"{split}.parquet" for split in training], f"{held_out}.parquet"]
    assert pl.read_parquet(out / f"{held_out}.parquet").shape == (1, 2)
    assert "ImplicitMFScorer" in (out / "pipeline.toml").read_text()
