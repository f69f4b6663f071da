"""Runs are logged to MLflow. The data are made up."""

import json
import socket
import sys

import pytest

import recmill
from flows.jobs.train import TrainJob
from flows.outputs.tracked_runs import hide_secrets
from flows.outputs.tracking import tracked
from flows.runtime.launch import launch
from flows.runtime.request import make_request
from tests.flows.nights import MODEL, Shop
from tests.made_up import manifest, shop_csv, write_zip

# It takes the place of the script that imports MLflow, which needs seconds to start.
RECORDER = """import json, os, sys
with open(os.environ["MLFLOW_TRACKING_URI"], "a") as file:
    print(json.dumps(json.load(sys.stdin)["run"] | {"telemetry": os.environ["MLFLOW_DISABLE_TELEMETRY"]}), file=file)
"""


@pytest.fixture
def use_writer(tmp_path, monkeypatch):
    def use(script):
        (tmp_path / "writer.py").write_text(script)
        monkeypatch.setattr("flows.outputs.tracking.WRITER", tmp_path / "writer.py")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "sent.jsonl"))
        monkeypatch.setenv("RECMILL_DATA_DIR", str(tmp_path / "data"))

    return use


@pytest.fixture
def sent(use_writer, tmp_path):
    """A function that returns the runs which MLflow would have been given."""
    use_writer(RECORDER)
    (tmp_path / "sent.jsonl").touch()
    return lambda: [json.loads(line) for line in (tmp_path / "sent.jsonl").read_text().splitlines()]


# No server is started, but MLflow takes as long as one to create its store.
@pytest.mark.servers
def test_a_local_store_gets_the_settings_metrics_and_keys(cli, shop, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "shop")
    status, out, err = cli("tune", shop, "--model", "biases", "--trials", 2, "--no-prefect", "--json")
    assert (status, "MLflow has this run as" in err) == (0, True), err
    assert list((tmp_path / "work").iterdir()) == []
    tuned, client = json.loads(out), MlflowClient()
    runs = {run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("shop").experiment_id])}
    assert {name: run.info.status for name, run in runs.items()} == dict.fromkeys(
        ["tune recipe biases", "trial 1", "trial 2"], "FINISHED"
    )
    run, trial = runs["tune recipe biases"], runs["trial 2"].data
    assert run.data.metrics["test.ndcg_at_10"] == tuned["metrics"]["test"]["ndcg@10"]
    assert run.data.metrics["popularity.valid.rmse"] == tuned["popularity"]["valid"]["rmse"]
    settings = {"model": "biases", "train.epochs": "1", "train.shrinkage": str(tuned["settings"]["shrinkage"])}
    assert settings.items() | {("source.name", "custom")} <= run.data.params.items()
    assert tuned["path"].endswith(run.data.tags["recmill.model_key"])
    assert tuned["dataset"].endswith(run.data.tags["recmill.dataset_key"])
    assert trial.tags["mlflow.parentRunId"] == run.info.run_id
    assert trial.metrics["valid.rmse"] == tuned["trials"][1]["valid"]["rmse"]


def test_each_training_is_one_run_and_preparing_is_none(sent, shop, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    recmill.prepare(shop)
    trained = recmill.train(shop, model="popularity")
    recmill.train(shop, model="popularity", prefect=True)
    first, cached = sent()
    assert (first["tags"]["recmill.built"], cached["tags"]["recmill.built"]) == ("train, evaluate, model", "")
    assert first["tags"]["recmill.stage.train"] == manifest(trained)["stages"]["train"]
    assert (first["metrics"], first["telemetry"]) == (cached["metrics"], "true")


def test_a_job_that_is_handed_to_its_flow_is_left_to_that_flow(sent, shop, monkeypatch):
    monkeypatch.setattr("flows.runtime.launch._run_flow", lambda job, dask: "handed over")
    assert launch(TrainJob(make_request(shop, "popularity")), prefect=True) == "handed over"
    assert sent() == []


def test_a_benchmark_has_a_child_for_each_cell(sent, shop, tmp_path):
    (tmp_path / "mine.toml").write_text(f"recipes = ['{shop}']\nseeds = [3, 4]\n[[rows]]\nmodel = 'popularity'\n")
    result = recmill.benchmark(tmp_path / "mine.toml")
    [run] = sent()
    assert run["tags"]["recmill.benchmark_key"] == result.path.name
    assert [(cell["params"]["seed"], cell["tags"]["recmill.model_key"]) for cell in run["children"]] == [
        (str(cell["seed"]), cell["path"].name) for cell in result.cells
    ]
    assert all(cell["params"]["split.kind"] and cell["metrics"]["test.rmse"] for cell in run["children"])


def test_a_run_that_fails_is_logged_without_its_message(sent, shop):
    with pytest.raises(recmill.RecmillError, match="min_rows"):
        recmill.train(shop, model="popularity", settings={"audit.min_rows": 10**6})
    [run] = sent()
    assert (run["status"], "min_rows" in str(run)) == ("FAILED", False)


def test_a_night_says_whether_its_model_is_served(sent, tmp_path):
    shop = Shop(tmp_path)
    shop.write(*range(12))
    served = recmill.nightly(shop.recipe, model=MODEL)
    shop.write(12)
    with pytest.raises(recmill.NotPromotedError) as refusal:
        recmill.nightly(shop.recipe, model=MODEL, settings={"latest.min_ndcg": 1})
    (good, bad), rejected = sent(), refusal.value.result
    assert [(run["status"], run["tags"]["recmill.promotion"]) for run in (good, bad)] == [
        ("FINISHED", "promoted"),
        ("FAILED", "rejected"),
    ]
    assert good["metrics"]["gate.recent_popularity.other"] == served.promotion.comparisons[0]["other"]
    assert (bad["tags"]["recmill.model_key"], bad["tags"]["recmill.scheduled"]) == (rejected.path.name, "true")
    assert bad["tags"]["recmill.in_service_key"] == served.path.name
    assert "min_ndcg" in bad["tags"]["recmill.reasons"]
    assert bad["metrics"]["valid.ndcg_at_10"] == rejected.metrics["valid"]["ndcg@10"]


def test_a_night_that_fails_to_write_its_lists_still_logs_its_model(sent, shop, tmp_path):
    (tmp_path / "notes.db").write_text("my notes")
    with pytest.raises(recmill.RecmillError, match="not a database"):
        recmill.nightly(shop, model="popularity", recommend=tmp_path / "notes.db")
    [run] = sent()
    assert (run["status"], run["tags"]["recmill.path"]) == ("FAILED", str(recmill.Store().path("shop:popularity")))


def test_no_secret_of_a_source_is_sent(sent, host, tmp_path):
    host.files["/shop.zip?token=hunter2"] = write_zip(tmp_path / "shop.zip", {"ratings.csv": shop_csv()}).read_bytes()
    recmill.train("custom", model="popularity", source=f"{host.url}/shop.zip?token=hunter2")
    [run] = sent()
    assert (run["status"], "hunter2" in str(run)) == ("FINISHED", False)


@pytest.mark.parametrize("rest", ["ann:hunter2@db/a", "ann:a/hunter2@@db/a", "ann:a?hunter2@db/a", "db/a?key=hunter2"])
def test_credentials_are_cut_from_any_url(rest):
    assert hide_secrets(f"at postgresql+x://{rest} or b@c?") == "at postgresql+x://db/a or b@c?"


@pytest.mark.servers
def test_a_server_that_is_down_gives_one_warning_without_the_password(cli, shop, monkeypatch):
    # The port is ours, and refuses connections because nothing listens on it.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:hunter2@{place}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        status, _, err = cli("train", shop, "--model", "popularity", "--no-prefect")
    [warning] = [line for line in err.splitlines() if "MLflow" in line]
    assert warning.startswith(f"Warning: The run could not be logged to MLflow at http://{place}.")
    assert (status, "refused" in warning, "hunter2" in err) == (0, True, False), err


def test_a_writer_that_hangs_is_stopped(use_writer, shop, monkeypatch, caplog):
    use_writer("import time\ntime.sleep(600)")
    monkeypatch.setattr("flows.outputs.tracking.TIMEOUT_SECONDS", 0.1)
    with tracked(TrainJob(make_request(shop, "popularity"))):
        pass
    assert "did not finish in 0.1 seconds" in caplog.text


def test_nothing_is_sent_without_an_address_or_without_the_extra(sent, shop, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "")
        recmill.train(shop, model="popularity")
    assert "MLflow" not in caplog.text
    monkeypatch.setitem(sys.modules, "mlflow", None)
    recmill.train(shop, model="popularity")
    assert (sent(), "Install recmill[mlflow]" in caplog.text) == ([], True)
