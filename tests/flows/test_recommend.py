import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import recmill
from recmodels.__main__ import main
from tests.made_up import csv_text, flip_a_byte, write_folder

GROUPS = {"young": "games", "old": "gardens"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_bert):
    """Made up: the young like games, the old gardens, and each has seen two thirds of what they like."""
    root, ages, kinds = tmp_path_factory.mktemp("taste"), list(GROUPS), list(GROUPS.values())
    pairs = [(user, item) for user in range(60) for item in range(24) if user % 2 == item % 2 and (user + item) % 3]
    files = {
        "interactions.csv": csv_text("user_id,item_id", [(f"u{user}", f"i{item}") for user, item in pairs]),
        "users.csv": csv_text(
            "user_id,age,height",
            [(f"u{user}", ages[user % 2], 150.5 + 40 * (user % 2) + user / 10) for user in range(60)],
        ),
        "items.csv": csv_text(
            "item_id,title,kind",
            [(f"i{item}", f"[red]{kinds[item % 2]} {item}\x1b", kinds[item % 2]) for item in range(24)],
        ),
        "tags.csv": csv_text(
            "user_id,item_id,tag", [(f"u{user}", f"i{item}", ("fun", "calm")[user % 2]) for user, item in pairs]
        ),
    }
    settings = {
        "train.epochs": 12,
        "train.batch_size": 128,
        "train.dimension": 8,
        "train.hidden": 8,
        "train.shrinkage": 0.1,
    }
    settings["train.precision"] = "float32"
    settings |= {"train.learning_rate": 0.02, "word2vec.enabled": True, "word2vec.vectors": "train"}
    return recmill.train(
        "custom", model="gmcf", source=write_folder(root / "s", files), settings=settings, data_dir=root
    )


def test_a_user_gets_the_best_of_what_they_have_not_seen(ok, trained):
    found = ok("recommend", trained.path, "--user", "u0", "--top", 99, "--json")["recommendations"]
    unseen = [f"i{item}" for item in range(24) if item % 2 or item % 3 == 0]
    scores = recmill.load_model(trained).score(["u0"] * len(unseen), unseen)
    assert [row["item_id"] for row in found] == [unseen[at] for at in np.argsort(-scores)]
    assert [row["score"] for row in found] == pytest.approx(sorted(scores, reverse=True), abs=1e-6)
    assert {row["item_id"] for row in found[:4]} == {"i0", "i6", "i12", "i18"}
    assert "[red]games 6\\x1b" in ok("recommend", trained.path, "--user", "u0")


def test_everyones_are_the_same_and_are_written_in_parts(ok, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("recmodels.tasks.task.SCORES_PER_BLOCK", 7 * 24)
    monkeypatch.setattr("recmodels.serving.model.ROWS_PER_GROUP", 40)
    arguments = ("recommend", trained.path, "--all", "-k", 3, "--no-prefect")
    assert ok(*arguments, "--out", tmp_path / "top.parquet") == str(tmp_path / "top.parquet")
    rows = pl.read_parquet(tmp_path / "top.parquet")
    assert (rows.height, rows["user_id"].n_unique()) == (180, 60)
    assert rows.filter(user_id="u59")["item_id"].equals(recmill.load_model(trained).recommend("u59", top=3)["item_id"])
    again = ok(*arguments, "--json")
    assert again["stages"][0]["status"] == "cached"
    flip_a_byte(Path(again["path"]))
    ok("verify", "--repair")
    assert pl.read_parquet(again["path"]).equals(rows)


@pytest.mark.parametrize(
    ("option", "value", "kind"),
    [
        ("--attribute", "age=young", "games"),
        ("--attribute", "Age = OLD", "gardens"),
        ("--attribute", "height=190", "gardens"),
        ("--tag", "Fun", "games"),
        ("--tag", "calm", "gardens"),
        ("--text", "I would like a garden", "gardens"),
    ],
)
def test_a_new_user_gets_what_their_like_likes(ok, trained, option, value, kind):
    found = ok("recommend", trained.path, option, value, "--json")["recommendations"]
    assert [kind in row["title"] for row in found] == [True] * 10


@pytest.mark.parametrize(("tag", "age"), [("fun", "young"), ("calm", "old")])
def test_a_new_user_with_a_tag_has_the_scores_of_those_who_like_its_items(trained, tag, age):
    model = recmill.load_model(trained)
    by_tag, by_age = (
        model.recommend_new_user(**given, top=24).sort("item_id")["score"].to_numpy()
        for given in ({"tags": [tag]}, {"attributes": {"age": age}})
    )
    assert by_tag == pytest.approx(by_age, abs=0.05)
    assert np.ptp(by_tag) > 0.3


def test_items_with_a_new_users_tag_come_first_however_low_their_scores(ok, tmp_path):
    ratings = [(f"u{user}", f"i{item}", 5 - item, "train") for user in range(4) for item in range(5)]
    ratings += [("u4", "i0", 5, "train"), ("u4", "i1", 4, "valid"), ("u4", "i2", 3, "test")]
    files = {
        "interactions.csv": csv_text("user_id,item_id,rating,split", ratings),
        "tags.csv": "user_id,item_id,tag\nu0,i4,horror\nu1,i3,Horror\nu2,i0,epic\nu3,i1,calm\n",
    }
    settings = {"word2vec.enabled": True, "word2vec.vectors": "train"}
    model = recmill.train("custom", model="popularity", source=write_folder(tmp_path / "s", files), settings=settings)
    for top, items in {1: ["i3"], 9: ["i3", "i4", "i0", "i1", "i2"]}.items():
        found = ok("recommend", model.path, "--tag", "horror", "--top", top, "--json")["recommendations"]
        assert [(row["rank"], row["item_id"]) for row in found] == list(enumerate(items, 1))


@pytest.mark.parametrize("is_new", [False, True])
def test_an_explanation_has_the_highest_dot_products_of_two_attributes(ok, trained, is_new):
    who = ("--attribute", "age=old", "--attribute", "height=190.6") if is_new else ("--user", "u1")
    found = ok("recommend", trained.path, *who, "--top", 99, "--explain", "--json")["recommendations"]
    vectors, dataset = np.load(trained.path / "weights.npz")["embedding.weight"], recmill.open_dataset(trained.dataset)

    def nodes(side, name):
        pairs = dataset.polars(f"{side}_attributes").join(dataset.polars(f"{side}s"), on=f"{side}_idx")
        rows = pairs.filter(pl.col(f"{side}_id") == name).select("field", "value", "attribute_idx").rows()
        names = {"id": f"this {side}", "height": "height=190.6"}
        # The tallest user is 196.4.
        scale = {"height": 190.6 / 196.4}
        return {names.get(field, f"{field}={value}"): vectors[at] * scale.get(field, 1) for field, value, at in rows}

    user = {name: vector for name, vector in nodes("user", "u1").items() if not (is_new and name == "this user")}
    for row in found:
        products = [
            (u @ i, one, other) for one, u in user.items() for other, i in nodes("item", row["item_id"]).items()
        ]
        best = [
            (pytest.approx(match, abs=1e-5), *pair) for match, *pair in sorted(products, reverse=True)[:3] if match > 0
        ]
        assert [(pair["match"], pair["user"], pair["item"]) for pair in row["matches"]] == best
    assert any(row["matches"] for row in found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "whom to recommend to"),
        (["--user", "u1", "--all"], "whom to recommend to"),
        (["--user", "1"], "such as 'u0'"),
        (["--attribute", "age=yung"], "The nearest in spelling are 'young'"),
        (["--attribute", "height=tall"], "Give a number"),
        (["--attribute", "age"], "FIELD=VALUE"),
        (["--tag", "funny"], "The nearest in spelling are 'fun'"),
        (["--all", "--explain"], "do not go together"),
    ],
)
def test_a_mistake_is_a_short_message(cli, trained, arguments, message):
    status, _, err = cli("recommend", trained.path, *arguments)
    assert (status, message in err) == (2, True), err


def test_a_model_from_a_bare_node_recommends_and_asks_for_its_dataset(cli, ok, trained, tmp_path):
    dataset = shutil.copytree(trained.dataset, tmp_path / "copy")
    assert main([str(dataset), "--model", "popularity", "--out", str(tmp_path / "model")]) == 0
    assert "games" in ok("recommend", tmp_path / "model", "--user", "u0")
    assert "--dataset" in cli("recommend", tmp_path / "model", "--tag", "fun")[2]
    assert "games" in ok("recommend", tmp_path / "model", "--tag", "fun", "--dataset", dataset)
    assert "cannot be traced" in cli("recommend", tmp_path / "model", "--user", "u0", "--explain")[2]
