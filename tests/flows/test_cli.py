import json
import logging
import re
import shlex
from importlib.metadata import version

import pytest

import recmill
from flows.cli.app import COMMANDS
from pipeline.config.recipe_file import built_in_recipes
from pipeline.progress import reporting_silent_steps
from recmodels.registry import MODELS
from tests import made_up
from tests.command import recmill_command
from tests.made_up import write_folder
from tests.servers import eventually

HEAVY = {"torch", "transformers", "gensim", "prefect", "polars", "pyarrow", "numpy", "huggingface_hub"}


def imported(done):
    return set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))


def test_help_imports_nothing_heavy():
    done = recmill_command("--help", python=["-X", "importtime"])
    assert "prepare" in done.stdout
    assert "typer" in imported(done)
    assert not imported(done) & HEAVY


def test_a_cached_run_imports_nothing_heavy(demo, demo_settings):
    arguments = ("prepare", "demo", "--json", "--data-dir", demo.path.parents[2])
    done = recmill_command(*arguments, settings=demo_settings, python=["-X", "importtime"])
    result = json.loads(done.stdout)
    assert result["path"] == str(demo.path)
    assert {(tuple(stage), stage["status"]) for stage in result["stages"]} == {
        (("name", "status", "seconds"), "cached")
    }
    assert not imported(done) & HEAVY


def test_every_commands_help_has_an_example(ok):
    names = [command.__name__.replace("_", "-") for commands in COMMANDS.values() for command in commands]
    assert [name for name in names if not re.search(rf"Example: .*recmill {name}", ok(name, "--help"))] == []


def test_recipes_and_models_are_listed(ok):
    for command, names in (("recipes", built_in_recipes()), ("models", list(MODELS))):
        assert [line.split()[0] for line in ok(command).splitlines()[2:]] == names


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_work_shows_a_bar_on_a_terminal_and_lines_in_a_log(cli, shop, monkeypatch, is_terminal):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    monkeypatch.setattr("pipeline.progress.SECONDS_BETWEEN_LINES", 0)
    _, _, err = cli("train", shop, "--model", "mf", "--set", "train.batch_size=45", "--no-prefect")
    assert ("\repoch 1  25% " in err.replace("\x1b[K", "")) == is_terminal
    assert ("\nepoch 1: 1 of 4 (25%) steps\n" in err) == (not is_terminal) == ("\x1b" not in err)


def test_the_version_is_the_installed_one(ok):
    assert ok("--version") == f"recmill {version('recmill')}" == f"recmill {recmill.__version__}"


def test_training_word_vectors_shows_its_progress(cli, monkeypatch):
    monkeypatch.setattr("pipeline.progress.SECONDS_BETWEEN_LINES", 0)
    _, _, err = cli("prepare", "demo", "--set=bert.enabled=false", "--set=word2vec.epochs=2", "--no-prefect")
    assert "word-vectors: 1 of 2 (50%) epochs\n" in err


def test_a_silent_step_says_that_it_is_still_working(caplog, monkeypatch):
    monkeypatch.setattr("pipeline.progress.FIRST_SILENCE_SECONDS", 0.01)
    with caplog.at_level("INFO", "recmill"), reporting_silent_steps():
        eventually(lambda: "Still working" in caplog.text)
    assert not logging.getLogger("recmill").filters


def test_the_commands_that_train_suggests_run_as_they_are(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users = ["-a b", "it's", "x;y", "z"]
    rows = "".join(f"{user},{(number + step) % 9}\n" for number, user in enumerate(users) for step in range(6))
    write_folder(tmp_path, {"log/interactions.csv": "user_id,item_id\n" + rows})
    options = ("--source=log", "--set=task=ranking", "--data-dir=my data", "--no-prefect")
    _, out, err = cli("train", "custom", "--model=item-knn", *options)
    assert "ndcg@10" in out
    assert "coverage@10" not in out
    suggested = [shlex.split(line) for line in re.findall(r": recmill (.*)", err)]
    assert [(words[:2], cli(*words)[0]) for words in suggested] == [
        (["recommend", "custom:item-knn"], 0),
        (["report", "custom:item-knn"], 0),
    ]


def test_audit_takes_a_datasets_name(ok, shop):
    folder = ok("prepare", shop)
    assert ok("audit", shop, "--json") == ok("audit", folder, "--json")


def test_train_prints_a_table_or_json(cli, demo, tmp_path):
    arguments = (
        "train",
        demo.path,
        "--model",
        "tag-mlp",
        "--set",
        "train.epochs = 1",
        "--set",
        'train.embedding="bert"',
    )
    status, out, err = cli(*arguments, "--no-prefect", "--json")
    result = json.loads(out)
    assert (status, result["dataset"]) == (0, str(demo.path))
    assert result["path"].startswith(str(tmp_path / "data/processed"))
    assert list(result["metrics"]) == ["valid", "test"]
    assert "epoch 1" in err

    _, out, _ = cli(*arguments)
    assert re.search(rf"test +tag-mlp +{result['metrics']['test']['auc']:.4f}", out)
    assert re.search(rf"test +popularity +{result['popularity']['test']['auc']:.4f}", out)
    assert "synthetic" in out
    assert out.endswith(f"Dataset: {demo.path}\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("prepare ml-1m-gmcf --source nowhere.zip", "nowhere.zip does not exist"),
        ("prepare ml-1m-gmcf --source cut.zip", "cut.zip is truncated"),
        ("prepare ml-1m-gmcf --source csv.zip", "csv.zip has no ratings.dat"),
        ("prepare ml-20m-tags --source csv.zip --imdb nowhere", "nowhere is not a folder"),
        ("prepare demo --source csv.zip", "made-up IMDb files"),
        ("prepare demo --set word2vec.vectors=nowhere.bin", "nowhere.bin is not a file"),
        ("prepare demo --set filter.min_positive=3", "Did you mean filter.min_positives?"),
        ("prepare demo --set train.epochs=0", "train.epochs cannot be '0'"),
        ("prepare demo --set seed", "KEY=VALUE"),
        ("prepare demo --device tpu", "auto, cpu, cuda"),
        ("prepare demo --data-dir csv.zip", "Not a directory"),
        ("train demo --model gmfc", "Did you mean gmcf?"),
        ("train demo --model tag-mlp --set bert.enabled=false --set word2vec.enabled=false", "train.embedding"),
        ("train . --model gmcf", "is not a dataset folder"),
    ],
)
def test_a_mistake_is_a_short_message_before_any_work(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut.zip").write_bytes(made_up.write_zip(tmp_path / "csv.zip", made_up.CSV).read_bytes()[:300])
    status, out, err = cli(*arguments.split(), "--no-prefect")
    assert (status, out) == (2, "")
    assert message in err
    assert len(err.splitlines()) == 2
    assert not (tmp_path / "data").exists()


def test_help_is_listed_as_a_flag(cli):
    assert all("<bool>" not in cli(*command, "--help")[1] for command in ([], ["train"]))
