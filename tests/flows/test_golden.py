"""A stage whose output changes must get a new version, or stores would go on serving the old output.

When one of these fails: raise the stage's version, and replace its entry in golden.json by the one printed.
"""

import gzip
import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from flows.jobs.embed import EmbedJob
from flows.jobs.recommend import RecommendJob
from flows.runtime.plan import make_plan
from flows.runtime.request import make_request
from pipeline.store.store import map_stages
from recmodels.registry import MODELS
from tests.made_up import write_folder

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_text())


def summarise(folder):
    """A digest of everything exact, and for each matrix of floats a figure that rounding barely moves."""
    digest, figures = hashlib.sha256(), []

    def add_floats(values):
        values = values.astype(np.float64).ravel()
        figures.append(round(float(values @ np.sin(np.arange(len(values))) / np.linalg.norm(values)), 4))

    for path in sorted(folder.rglob("*.*")):
        if path.suffix == ".parquet":
            for column in pl.read_parquet(path):
                if column.name in ("vector", "score"):
                    add_floats(column.to_numpy() - column.to_numpy().mean())
                else:
                    digest.update(json.dumps([path.name, column.name, column.to_list()]).encode())
        elif path.suffix == ".npy":
            add_floats(np.load(path))
        elif path.name == "manifest.json" and (verdict := json.loads(path.read_text()).get("audit")):
            digest.update(json.dumps(verdict).encode())
        elif path.name == "metrics.json" and folder.parent.name == "evaluate":
            digest.update(json.dumps(json.loads(path.read_text(), parse_float=lambda x: round(float(x), 3))).encode())
        elif path.suffix == ".csv":
            digest.update(path.read_bytes())
        elif path.suffix == ".gz":
            digest.update(gzip.decompress(path.read_bytes()))
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                digest.update(b"".join(map(archive.read, archive.namelist())))
    return digest.hexdigest()[:16], figures


@pytest.fixture(scope="module")
def outputs(demo, demo_settings, tmp_path_factory):
    corrections = write_folder(tmp_path_factory.mktemp("golden"), {"a.csv": "item_id,imdb_id\n1,none\n"}) / "a.csv"
    settings = demo_settings | {"oversample.enabled": True, "train.epochs": 1, "train.precision": "float32"}
    settings |= {"imdb.search": True, "imdb.corrections": corrections, "train.catalogue_users": 0}
    # Dropout draws its numbers differently on some processors.
    settings["train.dropout"] = 0
    # At their own rates, the deeper models grow a processor's rounding past the tolerance within one epoch.
    settings["train.learning_rate"] = 3e-4
    found = {}
    for model in MODELS:
        plan = make_plan(make_request("demo", model, None, None, settings, demo.path.parents[2], "cpu"))
        outcomes = map_stages(plan.stages, plan.store.ensure)
        for stage in plan.stages:
            found[stage.name] = (stage.version, outcomes[stage.name].artifact.path)
        # A model's weights show in its predictions.
        found[model] = (found.pop("train")[0], outcomes["model"].artifact.path)
    tags = outcomes["dataset"].artifact.path / "profile_tags.parquet"
    settings = demo_settings | {"word2vec.vectors": "train"}
    options = {"data_dir": demo.path.parents[2], "device": "cpu"}
    embed = EmbedJob(make_request(tags, settings=settings, **options))
    # The last model is popularity, whose ranking no rounding changes.
    recommend = RecommendJob(make_request(outcomes["model"].artifact.path, **options), 3, None, trust_code=False)
    for other in (*embed.plans, *recommend.plans):
        outcomes = map_stages(other.stages, other.store.ensure)
        for stage in other.stages:
            found.setdefault(stage.name, (stage.version, outcomes[stage.name].artifact.path))
    return found


def test_every_stage_and_model_has_an_entry(outputs):
    assert set(GOLDEN) == set(outputs)


@pytest.mark.parametrize("name", GOLDEN)
def test_a_stages_output_belongs_to_its_version(outputs, name):
    version, folder = outputs[name]
    digest, figures = summarise(folder)
    now = f'now "{name}": {json.dumps({"version": version, "digest": digest, "figures": figures})}'
    assert (version, digest) == (GOLDEN[name]["version"], GOLDEN[name]["digest"]), now
    assert figures == pytest.approx(GOLDEN[name]["figures"], abs=0.02), now
