import json
import subprocess
import sys

import pytest

from recmodels.__main__ import main

# An import of any of these fails, as on a node that has only torch, numpy and pyarrow.
ON_A_BARE_NODE = """
import runpy, sys
absent = "flows pipeline polars gensim pydantic prefect transformers scipy sklearn typer rich safetensors httpx"
sys.modules.update(dict.fromkeys(absent.split()))
runpy.run_module("recmodels", run_name="__main__")
"""


def test_it_trains_on_a_bare_node(planted, tmp_path):
    arguments = [planted["labels"], "--model", "gmcf", "--out", tmp_path / "model", "--set", "train.epochs=1"]
    done = subprocess.run([sys.executable, "-c", ON_A_BARE_NODE, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(json.loads(done.stdout)["metrics"]["test"]) == ["auc", "logloss", "ndcg@5", "ndcg@10"]
    assert (tmp_path / "model/weights.npz").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "gmfc"], "Did you mean gmcf?"),
        (["--model", "gmcf", "--set", "train.epoch=1"], "Did you mean train.epochs?"),
        (["--model", "gmcf", "--set", "train.epochs=1.5"], "whole number"),
        (["--model", "gmcf", "--set", "seed=x"], "seed cannot be"),
        (["--model", "tag-mlp", "--set", "train.embedding=word2vec"], "word2vec.enabled=true"),
    ],
)
def test_a_mistake_is_a_short_message(planted, tmp_path, capsys, arguments, message):
    assert main([str(planted["labels"]), "--out", str(tmp_path / "model"), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_folder_with_files_is_not_overwritten(planted, tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("keep")
    assert main([str(planted["labels"]), "--model", "popularity", "--out", str(tmp_path)]) == 2
    assert "not an empty folder" in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]
