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
import torch

from flows.jobs.embed import EmbedJob
from flows.jobs.probe import ProbeJob
from flows.jobs.recommend import RecommendJob
from flows.jobs.tune_vectors import TuneVectorsJob
from flows.runtime.plan import make_plan
from flows.runtime.request import make_request
from pipeline.store.store import map_stages
from recmodels.data.dataset import load_dataset
from tests.made_up import write_folder
from tests.recmodels.planted import first_list_tasks, load_model, models_for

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
                if column.name in ("vector", "score") or (column.dtype.is_float() and path.parent.name == "tfidf"):
                    add_floats(column.to_numpy() - column.to_numpy().mean())
                else:
                    digest.update(json.dumps([path.name, column.name, column.to_list()]).encode())
        elif path.suffix == ".npy":
            add_floats(np.load(path))
        elif path.name == "manifest.json" and (verdict := json.loads(path.read_text()).get("audit")):
            digest.update(json.dumps(verdict).encode())
        elif path.name == "metrics.json" and folder.parent.name == "evaluate":
            digest.update(json.dumps(json.loads(path.read_text(), parse_float=lambda x: round(float(x), 3))).encode())
        elif path.name == "probe.json":
            rows = sorted(json.loads(path.read_text())["vectors"], key=lambda row: row["name"])
            add_floats(np.array([row["ndcg@20"]["mean"] for row in rows]))
        elif path.suffix == ".csv":
            digest.update(path.read_bytes())
        elif path.suffix == ".gz":
            digest.update(gzip.decompress(path.read_bytes()))
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                digest.update(b"".join(map(archive.read, archive.namelist())))
    return digest.hexdigest()[:16], figures


def catalogue_scores(plan, out):
    """Train a list model, write its scores for some users into `out`, and return its version with that folder."""
    names = [stage.name for stage in plan.stages]
    outcomes = map_stages(plan.stages[: max(names.index("train"), names.index("dataset")) + 1], plan.store.ensure)
    model = load_model(outcomes["train"].artifact.path)
    histories = load_dataset(outcomes["dataset"].artifact.path, model.settings).histories(["train"])
    scores = np.asarray(model.score_items(histories.select(torch.arange(20))))
    np.save(out / "scores.npy", scores - scores.mean())
    return model.version, out


def item_encoder_outputs(demo, demo_settings, folder):
    """Return the version and the folder of each stage that the demo runs only for its item vectors."""
    ids = pl.read_parquet(demo.path / "items.parquet")["item_id"]
    pl.DataFrame({"item_id": ids[1:], "vector": np.arange(2.0 * len(ids[1:])).reshape(-1, 2)}).write_parquet(
        folder / "v.pq"
    )
    settings = {"text.enabled": True, "text.model": demo_settings["bert.model"], "tfidf.dimension": 8}
    settings |= {"text.columns": "title,genres,director,tags", "own_vectors.path": folder / "v.pq"}
    plan = make_plan(make_request("demo", None, None, None, demo_settings | settings, demo.path.parents[2], "cpu"))
    outcomes = map_stages(plan.stages[:-2], plan.store.ensure)
    stages = [stage for stage in plan.stages if stage.name in ("item-texts", "text", "tfidf", "own")]
    return {stage.name: (stage.version, outcomes[stage.name].artifact.path) for stage in stages}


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
    for model in sorted(models_for("labels"), key=lambda name: name == "popularity"):
        plan = make_plan(make_request("demo", model, None, None, settings, demo.path.parents[2], "cpu"))
        outcomes = map_stages(plan.stages, plan.store.ensure)
        for stage in plan.stages:
            found[stage.name] = (stage.version, outcomes[stage.name].artifact.path)
        # A model's weights show in its predictions.
        found[model] = (found.pop("train")[0], outcomes["model"].artifact.path)
    for model, task in first_list_tasks().items():
        request = make_request("demo", model, None, None, settings | {"task": task}, demo.path.parents[2], "cpu")
        found[f"{model} for lists"] = catalogue_scores(make_plan(request), tmp_path_factory.mktemp("scores"))
    found |= item_encoder_outputs(demo, demo_settings, corrections.parent)
    tags = outcomes["dataset"].artifact.path / "profile_tags.parquet"
    settings = demo_settings | {"word2vec.vectors": "train"}
    options = {"data_dir": demo.path.parents[2], "device": "cpu"}
    embed = EmbedJob(make_request(tags, settings=settings, **options))
    # The last model is popularity, whose ranking no rounding changes.
    recommend = RecommendJob(make_request(outcomes["model"].artifact.path, **options), 3, None, trust_code=False)
    probe = ProbeJob(make_request(demo.path, **options))
    tuned = TuneVectorsJob(make_request(demo.path, settings={"train.dimension": 4}, **options))
    for other in (*embed.plans, *recommend.plans, *probe.plans, *tuned.plans):
        outcomes = map_stages(other.stages, other.store.ensure)
        for stage in other.stages:
            found.setdefault(stage.name, (stage.version, outcomes[stage.name].artifact.path))
    return found


def entry(version, folder):
    digest, figures = summarise(folder)
    return {"version": version, "digest": digest, "figures": figures}


def test_every_stage_and_model_has_an_entry(outputs):
    missing = {name: entry(*outputs[name]) for name in outputs.keys() - GOLDEN.keys()}
    assert not missing, f"add {json.dumps(missing)}"
    assert GOLDEN.keys() <= outputs.keys()


@pytest.mark.parametrize("name", GOLDEN)
def test_a_stages_output_belongs_to_its_version(outputs, name):
    found = entry(*outputs[name])
    now = f'now "{name}": {json.dumps(found)}'
    assert (found["version"], found["digest"]) == (GOLDEN[name]["version"], GOLDEN[name]["digest"]), now
    assert found["figures"] == pytest.approx(GOLDEN[name]["figures"], abs=0.02), now
