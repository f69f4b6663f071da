import json
import random
from collections import Counter

import numpy as np
import polars as pl
import pytest

import recmill
from flows.report.probe import probe_verdict
from tests.flows.page import Page
from tests.made_up import csv_text, flip_a_byte, write_folder

N_USERS, N_ITEMS, N_GROUPS = 24, 120, 4


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """Users choose the items of their own group, which the shop's own vectors give away and the titles do not."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("probe") / "shop"
    rows = [(u, i) for u in range(N_USERS) for i in range(u % N_GROUPS, N_ITEMS, N_GROUPS) if rng.random() < 0.6]
    files = {
        "recipe.toml": "extends = 'custom'\ntask = 'ranking'\nsource.path = 'tables'\n"
        "own_vectors.path = 'own.parquet'\nsplit = { kind = 'cold-items', valid = 0.4, test = 0 }\n",
        "tables/interactions.csv": csv_text("user_id,item_id", rows),
        "tables/items.csv": csv_text("item_id,title", [(i, f"word{rng.randrange(9)}") for i in range(N_ITEMS)]),
    }
    write_folder(folder, files)
    vectors = [[(item % N_GROUPS == k) + rng.gauss(0, 0.1) for k in range(N_GROUPS)] for item in range(2, N_ITEMS)]
    pl.DataFrame({"item_id": range(2, N_ITEMS), "vector": vectors}).write_parquet(folder / "own.parquet")
    return folder / "recipe.toml"


def test_the_probe_is_printed_cached_reported_and_repaired(ok, cli, recipe, tmp_path):
    probed = ok("probe", recipe, "--no-prefect", "--json")
    rows = {row["name"]: row for row in probed["vectors"]}
    assert rows.keys() == {"own", "tfidf", "tfidf terms", "attributes", "random", "all together"}
    assert (rows["own"]["items_without_vector"], rows["own"]["dimension"], rows["tfidf terms"]["dimension"]) == (
        2,
        4,
        9,
    )
    assert probed["verdict"].startswith("On cold items, own is worth its cost")
    assert rows["tfidf"]["encoding_seconds"] is not None

    assert cli("path", "shop")[0] == 2, "A probe must not move the dataset's name."
    ok("prepare", recipe)
    again = recmill.probe("shop")
    assert (str(again.path), [stage.status for stage in again.stages]) == (probed["path"], ["cached"])
    printed = ok("probe", probed["dataset"])
    ok("report", "shop", "--out", tmp_path / "page.html")
    [table] = (rows for caption, rows in Page(tmp_path / "page.html").tables.items() if "ridge" in caption)
    own = table[1]
    assert (own[0], own[-3:]) == ("own", ["4", "2", "unknown"])
    assert own[1].startswith(f"{rows['own']['ndcg@20']['mean']:.3f} (")
    assert all(cell in printed for row in table for cell in row)

    flip_a_byte(again.path / "probe.json")
    cli("verify", "--repair")
    assert json.loads((again.path / "probe.json").read_text())["vectors"][0] == rows["own"]
    for setting, message in (("split.valid=0.1", "cannot change a finished dataset"), ("train.epochs=1", "no model")):
        assert message in cli("probe", "shop", "--set", setting)[2]


def test_tf_idf_is_given_the_tags_that_other_encoders_saw(recipe, tmp_path):
    tags = csv_text("item_id,tag", [(item, f"group{item % N_GROUPS}") for item in range(N_ITEMS)])
    settings = {"source.tags": str(write_folder(tmp_path, {"tags.csv": tags}) / "tags.csv"), "tfidf.enabled": True}
    settings |= {"word2vec.enabled": True, "word2vec.vectors": "train", "word2vec.dimension": 4, "word2vec.epochs": 1}
    probed = recmill.probe(recipe, settings=settings, data_dir=tmp_path / "data")
    assert probed.baseline == "tfidf terms with tags"
    assert "no encoder alone is shown to be worth its cost" in probed.verdict


def test_only_vectors_that_are_clearly_ahead_of_tf_idf_and_of_chance_are_worth_their_cost():
    def row(name, low, high, over_random=0.1):
        against_tfidf = {"mean": (low + high) / 2, "low": low, "high": high}
        return {"name": name, "against_tfidf": against_tfidf, "against_random": {"low": over_random}}

    rows = [row("a", 0.01, 0.03), row("b", -0.01, 0.05), row("c", -0.2, -0.1), row("d", -0.3, -0.2)]
    assert probe_verdict([*rows, row("e", 0.01, 0.03, -0.01), row("attributes", 0.1, 0.2)]) == (
        "On cold items, a is worth its cost, with 0.020 more ndcg@20 than TF-IDF; b is not clearly ahead of TF-IDF; "
        "c and d are behind TF-IDF; e is not clearly ahead of random vectors."
    )
    assert probe_verdict([rows[2], row("all together", 0.01, 0.02)]).endswith(
        "its cost: c is behind TF-IDF, though all kinds together have 0.015 more ndcg@20 than TF-IDF."
    )
    assert probe_verdict([rows[2], row("all together", -0.01, 0.02)]).endswith("its cost: c is behind TF-IDF.")
    assert "no vectors to compare" in probe_verdict([row("tfidf", 0, 0)])


def test_tuned_vectors_are_stored_shared_and_fit_to_be_another_recipes_own(ok, cli, recipe, tmp_path):
    out, small = tmp_path / "tuned.parquet", ("--set", "train.dimension=4", "--no-prefect")
    assert ok("tune-vectors", recipe, "--out", out, *small) == str(out)
    dataset, tuned = recmill.open_dataset(recmill.prepare(recipe)), pl.read_parquet(out)
    assert tuned.select("item_idx", "item_id").equals(dataset.polars("items").select("item_idx", "item_id"))
    counts = Counter(dataset.polars().filter(split="train")["item_idx"])
    assert tuned["n_training_rows"].to_list() == [counts[item] for item in range(N_ITEMS)]
    cold = tuned.filter(pl.col("n_training_rows") == 0, pl.col("item_id").cast(int) > 1)
    vectors, groups = cold["vector"].to_numpy(), cold["item_id"].cast(int).to_numpy() % N_GROUPS
    assert cold.height > 40
    assert (groups[(vectors @ vectors.T - 2 * np.eye(cold.height)).argmax(axis=1)] == groups).all()

    stored = recmill.tune_vectors("shop", settings={"train.dimension": 4})
    assert [stage.status for stage in stored.stages] == ["cached"]
    [listed] = (entry for entry in ok("ls", "--json")["artifacts"] if entry["kind"] == "tuned-vectors")
    ok("push", listed["key"], tmp_path / "shared")
    pulled = recmill.Store(tmp_path / "other").pull(listed["key"], tmp_path / "shared")
    assert (pulled / "vectors.parquet").read_bytes() == out.read_bytes()
    flip_a_byte(stored.path)
    cli("verify", "--repair")
    assert stored.path.read_bytes() == out.read_bytes()

    reused = recmill.open_dataset(recmill.prepare(recipe, settings={"own_vectors.path": out}))
    assert reused.polars("embeddings/own/items")["vector"].equals(tuned["vector"])
    assert "only as Parquet" in cli("tune-vectors", "shop", "--out", tmp_path / "tuned.csv")[2]


def test_items_without_content_are_refused(cli, shop):
    assert "nothing to tune" in cli("tune-vectors", shop, "--no-prefect")[2]
