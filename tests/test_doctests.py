"""The examples in docstrings run."""

import doctest
import importlib
from pathlib import Path

import pytest
import torch

import recmill
from tests.made_up import csv_text, shop_csv, write_folder

ROOT = Path(__file__).parents[1]
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts)
    for package in ("pipeline", "recmodels", "flows")
    for file in sorted((ROOT / package).rglob("*.py"))
    if ">>> " in file.read_text(encoding="utf-8")
]
SHOP = {
    "recipe.toml": "extends = 'custom'\nsource.path = '.'\ntrain.epochs = 1\n",
    "interactions.csv": shop_csv(extra=[(2, item, 4) for item in (10, 11, 12)]),
    "tags.csv": csv_text("user_id,item_id,tag", [(1, 1, "calm"), (1, 2, "loud"), (2, 2, "calm")]),
    "benchmark.toml": 'recipes = ["recipe.toml"]\n[[rows]]\nmodel = "popularity"\n',
}


@pytest.mark.parametrize("module", MODULES)
def test_a_modules_examples_run(module, tmp_path, monkeypatch):
    for number, example in enumerate(doctest.DocTestFinder().find(importlib.import_module(module))):
        monkeypatch.chdir(write_folder(tmp_path / str(number) / "shop", SHOP).parent)
        example.globs |= {"recmill": recmill, "torch": torch}
        assert doctest.DocTestRunner().run(example).failed == 0, example.name
