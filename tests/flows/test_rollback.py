import json
import shutil
from pathlib import Path

import pytest

import recmill
from tests.flows.test_store_commands import age
from tests.made_up import csv_text, flip_a_byte, write_folder

NAME = "shop:popularity"


@pytest.fixture(scope="module")
def five_models(tmp_path_factory):
    """A data directory in which five models were promoted in turn, and their keys."""
    folder = tmp_path_factory.mktemp("five-models")
    rows = [(user, (user + step) % 12, 1 + step) for user in range(12) for step in range(5)]
    recipe = "extends = 'custom'\nsource.path = '.'\n"
    write_folder(folder / "shop", {"ratings.csv": csv_text("user_id,item_id,rating", rows), "recipe.toml": recipe})
    options = {"model": "popularity", "data_dir": folder / "data"}
    trained = [recmill.train(folder / "shop/recipe.toml", settings={"seed": seed}, **options) for seed in range(5)]
    return folder, [model.path.name for model in trained]


@pytest.fixture
def keys(five_models, tmp_path):
    shutil.copytree(five_models[0], tmp_path, dirs_exist_ok=True)
    return five_models[1]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data/processed"


def served(ok):
    return Path(ok("path", NAME)).name


def test_each_rollback_goes_further_back_and_a_reader_of_the_file_follows(cli, ok, keys, store):
    assert f"{NAME} is held at {keys[3]}" in ok("rollback", NAME, "--reason", "odd lists")
    assert ok("rollback", "shop", "--model", "popularity", "--json")["key"] == served(ok) == keys[2]
    pointer = json.loads((store / "latest/shop/popularity.json").read_text())
    assert (pointer["format_version"], pointer["stage"], pointer["key"]) == (1, "model", keys[2])
    events = [(event["event"], event["key"], event["reason"]) for event in ok("history", NAME, "--json")["history"]]
    promoted = [("promoted", key, "") for key in reversed(keys)]
    assert events == [("rolled back", keys[2], ""), ("rolled back", keys[3], "odd lists"), *promoted]
    ok("rollback", NAME, "--to", keys[0][:6])
    status, _, err = cli("rollback", NAME)
    assert (status, "nothing that shop:popularity pointed to before" in err, served(ok)) == (2, True, keys[0])
    ok("rollback", NAME, "--to", keys[4])
    assert served(ok) == keys[4]


def test_a_rollback_holds_against_runs_and_pulls_until_it_is_lifted(cli, ok, keys, tmp_path):
    ok("push", NAME, tmp_path / "shared")
    ok("rollback", NAME)
    train = ("train", tmp_path / "shop/recipe.toml", "--model", "popularity", "--set", "seed=0", "--no-prefect")
    for command in (train, train, ("pull", NAME, tmp_path / "shared")):
        status, _, err = cli(*command)
        assert (status, f"Warning: The name {NAME} is held at {keys[3]}" in err, served(ok)) == (0, True, keys[3])
    assert (
        ok("rollback", NAME, "--lift") == f"{NAME} points to {keys[3]}.\nIt is not held, so the next run may move it."
    )
    ok(*train[:-1])
    found = ok("history", NAME, "--json")
    assert (found["key"], found["held"]) == (keys[0], False)
    assert [event["event"] for event in found["history"][:5]] == [
        "promoted",
        "hold lifted",
        "held",
        "held",
        "rolled back",
    ]
    assert "is not held" in cli("rollback", NAME, "--lift")[2]
    # It never goes back to the model that it was taken away from.
    assert ok("rollback", NAME, "--json")["key"] == keys[3]
    assert ok("rollback", NAME, "--json")["key"] == keys[2]


def test_gc_keeps_three_models_to_go_back_to_and_a_rollback_skips_what_is_gone(cli, ok, keys, store):
    age(store, days=100)
    ok("gc")
    assert [(store / "model" / key).exists() for key in keys] == [False, True, True, True, True]
    shutil.rmtree(store / "model" / keys[3])
    assert "has been removed" in cli("rollback", NAME, "--to", keys[3])[2]
    assert ok("history", NAME).count("no longer in the store") == 2
    assert ok("rollback", NAME, "--json")["key"] == keys[2]
    assert ok("recommend", NAME, "--user", 0)
    flip_a_byte(store / "model" / keys[1] / "weights.npz")
    assert ("is damaged" in cli("rollback", NAME)[2], served(ok)) == (True, keys[2])


def test_a_name_of_release_0_1_0_begins_its_history_with_what_it_points_to(ok, keys, store, tmp_path):
    shutil.rmtree(store / ".history")
    pointer = {"format_version": 1, "stage": "model", "key": keys[1], "held_for": None}
    (store / "latest/shop/popularity.json").write_text(json.dumps(pointer))
    ok("train", tmp_path / "shop/recipe.toml", "--model", "popularity")
    assert (served(ok), ok("rollback", NAME, "--json")["key"]) == (keys[0], keys[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shop:mf"], "Names here: shop, shop:popularity"),
        (["../shop"], "has no name"),
        ([NAME, "--to", "xyz"], "has no keys that begin with 'xyz'"),
        ([NAME, "--to", ""], "has 5 keys"),
    ],
)
def test_a_mistaken_rollback_moves_nothing(cli, ok, keys, arguments, message):
    status, _, err = cli("rollback", *arguments)
    assert (status, message in err, served(ok)) == (2, True, keys[4])


def test_a_newer_history_is_refused(cli, keys, store):
    (store / ".history/shop/popularity.json").write_text('{"format_version": 2}')
    assert "format version 2" in cli("history", NAME)[2]


def test_diff_compares_the_settings_metrics_data_and_lists_of_two_models(cli, ok, keys, store):
    found = ok("diff", keys[0], NAME, "--json")
    old, new = (recmill.load_model(store / "model" / key) for key in (keys[0], keys[4]))
    assert found["settings"] == {"seed": [0, 4]}
    assert found["metrics"]["test.rmse"] == [old.metrics["test"]["rmse"], new.metrics["test"]["rmse"]]
    assert list(found["rows"]) == ["interactions in another split"]
    # Each user has seven unseen items, so only their order can differ.
    same = [old.recommend(user)["item_id"].equals(new.recommend(user)["item_id"]) for user in range(12)]
    assert found["lists"] == {"top": 10, "users": 12, "shared_users": 12, "overlap": 1, "identical": sum(same) / 12}
    assert sum(same) < 12
    assert "100% are identical" in ok("diff", NAME, NAME)
    assert "Give a model" in cli("diff", NAME, "shop")[2]
    assert "Give a dataset" in cli("diff", "shop", NAME)[2]
    shutil.rmtree(store / "dataset" / dataset_key(store, keys[0]))
    status, out, err = cli("diff", keys[0], NAME)
    assert (status, "Their data is not compared" in err, "are the same" in out) == (0, True, False)


def dataset_key(store, key):
    return json.loads((store / "model" / key / "model.json").read_text())["dataset_key"]
