import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import polars as pl
import pytest
import torch
from torch import nn

import recmill
from recmodels.data.dataset import load_dataset
from recmodels.models.baselines.biases import Biases
from recmodels.registry import settings_for
from tests.made_up import table, write_folder
from tests.servers import free_ports

ROOT = Path(__file__).parents[2]


def test_the_public_surface_is_deliberate():
    assert {name for name in vars(recmill) if name[0] != "_"} == set(recmill.__all__)
    assert len(recmill.__all__) == 43


def test_a_dataset_opens_by_result_or_name_as_tables_and_vectors(demo):
    dataset = recmill.open_dataset(demo)
    assert (dataset.task, dataset.n_users, dataset.n_items) == ("labels", 400, 240)
    assert recmill.open_dataset(demo.path.name, data_dir=demo.path.parents[2]).path == demo.path
    assert dataset.polars().equals(pl.DataFrame(dataset.arrow()))
    items = dataset.embedding("items", encoder="word2vec")
    assert items(torch.tensor(7)).tolist() == table(demo, "embeddings/word2vec/items")["vector"][7].to_list()
    assert not items.weight.requires_grad
    assert dataset.embedding(freeze=False).num_embeddings == table(demo, "embeddings/bert/tags").height
    with pytest.raises(recmill.RecmillError, match="Its tables are"):
        dataset.polars("ratings")


def test_duckdb_reads_the_folder_as_it_is(demo):
    query = f"""
        select count(*), max(len(vector)) from '{demo.path}/interactions.parquet'
        join '{demo.path}/embeddings/word2vec/items.parquet' using (item_idx) where split = 'train'
    """
    assert duckdb.sql(query).fetchall() == [(recmill.open_dataset(demo).manifest["splits"]["train"], 32)]


def test_a_loaded_model_scores_ids_as_it_scored_its_test_rows(shop, tmp_path):
    trained = recmill.train(shop, model="mf", data_dir=tmp_path / "data")
    model, dataset = recmill.load_model("shop:mf", data_dir=tmp_path / "data"), recmill.open_dataset(trained.dataset)
    rows = (
        table(trained, "predictions")
        .join(dataset.polars("users"), on="user_idx")
        .join(dataset.polars("items"), on="item_idx")
    )
    assert model.score(rows["user_id"].cast(int), rows["item_id"]).tolist() == pytest.approx(rows["score"].to_list())
    assert (model.name, model.metrics, model.recommend(0).height) == ("mf", trained.metrics, 0)
    for arguments, message in [
        ((["0"], ["x"]), "no item 'x'"),
        (("10", "11"), "Give a list"),
        (([0], [0, 1]), "1 users"),
    ]:
        with pytest.raises(recmill.RecmillError, match=message):
            model.score(*arguments)
    with pytest.raises(recmill.RecmillError, match="is a dataset"):
        recmill.load_model(dataset)


class Wrapped(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, user, item):
        return self.inner(user, item)


def test_an_own_module_is_trained_and_measured_exactly_like_ours(demo, tmp_path):
    settings = {"train.epochs": 2, "train.learning_rate": 0.02, "train.shrinkage": 3, "train.catalogue_users": 5}
    ours = recmill.train(demo, model="biases", settings=settings, data_dir=tmp_path, device="cpu")
    defaults = settings_for("biases", {})
    module = Wrapped(Biases(load_dataset(demo.path, defaults).features, defaults))
    fitted = recmill.fit(module, recmill.open_dataset(demo), settings=settings, device="cpu")
    assert vars(fitted).items() <= vars(ours).items()
    assert module.inner.by_item.abs().max() > 0


class Normed(nn.Module):
    def __init__(self, columns=1):
        super().__init__()
        self.items, self.norm = nn.Embedding(10, columns), nn.BatchNorm1d(columns, momentum=1)

    def forward(self, user, item):
        return 3 + self.norm(100 + self.items(item))


def test_a_batch_norms_statistics_are_validated_and_kept(shop, tmp_path, caplog):
    dataset = recmill.open_dataset(recmill.prepare(shop, data_dir=tmp_path))
    torch.manual_seed(0)
    with caplog.at_level("INFO", "recmill"):
        fitted = recmill.fit(Normed(), dataset, settings={"train.epochs": 1}, device="cpu")
    # With the statistics that it began with, every score would be clamped to 5.
    assert fitted.metrics["valid"]["rmse"] < 2.1
    assert f"rmse {fitted.metrics['valid']['rmse']:.4f}" in caplog.text
    with pytest.raises(recmill.RecmillError, match=r"returned shape \(180, 2\)"):
        recmill.fit(Normed(2), dataset)
    with pytest.raises(recmill.RecmillError, match=r"train\.dimension does not apply"):
        recmill.fit(Normed(), dataset, settings={"train.dimension": 4})


@pytest.mark.servers
def test_the_ddp_example_sees_each_row_once(demo):
    [port] = free_ports(1)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command += [f"--master-port={port}", ROOT / "examples/ddp.py", demo.path]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=300)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads(line) for line in done.stdout.splitlines() if line.startswith("{"))
    rows = recmill.open_dataset(demo).manifest["splits"]["train"]
    assert [(epoch["rows"], epoch["most_times"]) for epoch in (first, second)] == [(rows, 1)] * 2
    assert second["loss"] < first["loss"]


@pytest.mark.parametrize(("script", "message"), [("pipeline.py", ""), ("main.py", "pipeline.py has the name of")])
def test_a_script_may_be_called_pipeline_and_a_module_of_that_name_is_explained(tmp_path, script, message):
    write_folder(tmp_path, dict.fromkeys(["pipeline.py", "main.py"], "import recmill\nprint(recmill.prepare.__name__)"))
    done = subprocess.run([sys.executable, tmp_path / script], capture_output=True, text=True)
    assert (done.stdout, message in done.stderr) == ("" if message else "prepare\n", True)
