"""A schedule, a work pool and a cluster, all on the Prefect server that recmill schedule starts."""

import json
import re
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import polars as pl
import psutil
import pytest

import recmill
from flows.runtime.prefect_settings import NO_TELEMETRY
from pipeline.store.latest import LatestName, read_latest
from pipeline.store.locks import locked
from tests import made_up
from tests.command import command_line, recmill_command
from tests.file_server import serve
from tests.servers import eventually, free_ports, running

pytestmark = pytest.mark.servers

BIN = Path(sys.executable).parent


class Patient(httpx.HTTPTransport):
    """The server answers 503 while SQLite is locked. Prefect's own client tries again too."""

    def handle_request(self, request):
        for _ in range(20):
            response = super().handle_request(request)
            if response.status_code != 503:
                break
            response.read()
            time.sleep(0.25)
        return response


@pytest.fixture(scope="module")
def schedule(tmp_path_factory):
    """Served from a folder with a flows package of its own. It fires only when a test sets its cron."""
    root, [port] = tmp_path_factory.mktemp("schedule"), free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with serve() as host, httpx.Client(base_url=f"{url}/api", timeout=60, transport=Patient()) as api:
        recipe = f"extends = 'custom'\nsource.path = '{host.url}/shop.zip'\nlatest.max_rmse = 2\n"
        made_up.write_folder(root, {"shop.toml": recipe, "flows/__init__.py": "raise SystemExit"})
        command = [BIN / "recmill", "schedule", "shop.toml", "--cron", "0 3 29 2 *", "--model", "popularity"]
        command += ["--recommend", "top.parquet", "--top", 1]
        quick = {
            "PREFECT_RUNNER_POLL_FREQUENCY": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
        }

        def read(kind, flow_run=None, **body):
            body |= {"flow_runs": {"id": {"any_": [flow_run["id"]]}}} if flow_run else {}
            return api.post(f"/{kind}/filter", json=body).raise_for_status().json()

        with running([*command, "--port", port, "--data-dir", "data"], root / "log", quick, cwd=root) as process:
            eventually(lambda: "Serving" in (root / "log").read_text() or process.poll() is not None)
            assert process.poll() is None, (root / "log").read_text()
            [deployment] = eventually(lambda: read("deployments"))
            env = {"PREFECT_API_URL": f"{url}/api", "PREFECT_HOME": str(root / "client"), **NO_TELEMETRY}
            yield SimpleNamespace(
                root=root, url=url, host=host, api=api, read=read, deployment=deployment, env=env, process=process
            )


def run_named(schedule, name):
    [flow_run] = schedule.read("flow_runs", flow_runs={"name": {"any_": [name]}})
    return flow_run


def summary_of(schedule, flow_run):
    [summary] = [found["data"] for found in schedule.read("artifacts", flow_run) if found["key"]]
    return summary


def test_a_schedule_builds_then_finds_all_cached_then_rebuilds_what_changed(schedule):
    store, host = schedule.root / "data/processed", schedule.host
    ended = []

    def publish(**files):
        files = {
            f"{name}.csv": text
            for name, text in ({"interactions": made_up.shop_csv(extra=[(0, "rare", 5)])} | files).items()
        }
        host.files["/shop.zip"] = made_up.write_zip(schedule.root / "shop.zip", files).read_bytes()

    def new_runs(**conditions):
        ours = {"deployment_id": {"any_": [schedule.deployment["id"]]}, "id": {"not_any_": ended}}
        return schedule.read("flow_runs", flow_runs=ours | conditions)

    def is_scheduled_soon():
        """By the server's own scheduler, which on a busy machine may miss the moment. A sixth field is the second."""
        when = datetime.now(UTC) + timedelta(seconds=4)
        cron = {"cron": f"{when.minute} {when.hour} * * * {when.second}", "timezone": "UTC"}
        change = {"schedules": [{"schedule": cron, "active": True}]}
        schedule.api.patch(f"/deployments/{schedule.deployment['id']}", json=change).raise_for_status()
        due = {"before_": (when + timedelta(seconds=1)).isoformat()}
        eventually(
            lambda: new_runs(expected_start_time=due) or datetime.now(UTC) > when + timedelta(seconds=10), every=0.5
        )
        return new_runs(expected_start_time=due)

    def fire():
        eventually(is_scheduled_soon)
        [flow_run] = eventually(
            lambda: new_runs(state={"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}), every=0.5
        )
        ended.append(flow_run["id"])
        assert flow_run["auto_scheduled"]
        return flow_run

    def built_by(flow_run):
        assert flow_run["state_type"] == "COMPLETED", flow_run["state"]["message"]
        return re.findall(r"\| (\S+) \| built \|", summary_of(schedule, flow_run))

    def names():
        return [read_latest(store, LatestName("shop", model)) for model in (None, "popularity")]

    publish(items="item_id,colour\n1,red\n")
    first = fire()
    stages = ["read", "filter", "split", "negatives", "attributes", "audit", "dataset"]
    stages += ["train", "evaluate", "model", "recommend"]
    assert built_by(first) == stages
    assert all(part in summary_of(schedule, first) for part in ("## Data card", "| users | 30 |", "| rmse |"))
    assert pl.read_parquet(schedule.root / "top.parquet")["item_id"].to_list() == ["rare"] * 29
    dataset, model = names()

    assert (built_by(fire()), names(), host.statuses) == ([], [dataset, model], [200, 304])

    publish(items="item_id,colour\n1,blue\n")
    assert built_by(fire()) == ["read", "attributes", "audit", "dataset", "model"]
    # The new dataset gets a model folder of its own, which links to the same weights.
    assert names()[0] != dataset
    assert (names()[1].folder / "weights.npz").samefile(model.folder / "weights.npz")
    assert "blue" in pl.read_parquet(names()[0].folder / "item_attributes.parquet")["value"]

    before = names()
    publish(interactions="user_id,item_id,rating\n1,1,four\n")
    failed = fire()
    assert (failed["state_type"], names()) == ("FAILED", before)
    assert "interactions.csv, line 2" in failed["state"]["message"]
    eventually(lambda: "The run failed: " in (schedule.root / "log").read_text(), seconds=10)

    assert {task["name"] for task in schedule.read("task_runs", first)} == {"refresh", *stages}
    logs = schedule.api.post("/logs/filter", json={"logs": {"flow_run_id": {"any_": [first["id"]]}}}).json()
    assert "read: building" in [line["message"] for line in logs]


def test_the_local_server_has_its_ui_and_listens_on_loopback_only(schedule):
    assert "<html" in httpx.get(schedule.url, headers={"Accept": "text/html"}, follow_redirects=True).text
    family = psutil.Process(schedule.process.pid).children(recursive=True)
    listening = {at.laddr.ip for child in family for at in child.net_connections() if at.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}


def test_a_process_worker_runs_the_shipped_deployment(schedule, shop, tmp_path, monkeypatch):
    for name, value in schedule.env.items():
        monkeypatch.setenv(name, value)
    from prefect.workers.process import ProcessWorker

    shipped = (Path(__file__).parents[2] / "prefect.yaml").read_text()
    ours = shipped.replace("recipe: ml-latest-small", f"recipe: {shop}").replace("model: gmcf", "model: null")
    made_up.write_folder(tmp_path, {"prefect.yaml": ours, "data/.keep": ""})
    env = schedule.env | {"RECMILL_DATA_DIR": str(tmp_path / "data")}

    def prefect(*arguments):
        with running([BIN / "prefect", "--no-prompt", *arguments], tmp_path / "log", env, cwd=tmp_path) as process:
            assert process.wait(180) == 0, (tmp_path / "log").read_text()

    # prefect work-pool create would fetch its list of worker types from the internet.
    pool = {"name": "recmill", "type": "process", "base_job_template": ProcessWorker.get_default_base_job_template()}
    schedule.api.post("/work_pools/", json=pool).raise_for_status()
    prefect("deploy", "--all")
    [deployment] = schedule.read("deployments", deployments={"name": {"any_": ["nightly"]}})
    schedule.api.post(f"/deployments/{deployment['id']}/create_flow_run", json={"name": "pooled"}).raise_for_status()
    prefect("worker", "start", "--pool", "recmill", "--run-once")
    assert run_named(schedule, "pooled")["state_type"] == "COMPLETED", (tmp_path / "log").read_text()
    assert read_latest(tmp_path / "data/processed", LatestName("shop")).folder.exists()


def test_a_mistake_inside_a_task_fails_the_flow_without_a_traceback(schedule, tmp_path):
    source = made_up.write_folder(tmp_path, made_up.CSV | {"ratings.csv": made_up.ratings_csv([(1, 1, "four")])})
    arguments = ("prepare", "ml-20m-tags", "--source", source, "--data-dir", tmp_path / "data")
    done = recmill_command(*arguments, settings=made_up.BARE, env=schedule.env)
    assert (done.returncode, done.stdout) == (2, "")
    assert "ratings.csv, line 2" in done.stderr
    assert "Traceback" not in done.stderr
    assert run_named(schedule, "prepare-ml-20m-tags")["state_type"] == "FAILED"


def test_a_cluster_that_loses_a_worker_makes_what_one_process_does(schedule, demo, demo_settings, tmp_path):
    rows = "[[rows]]\nmodel = 'popularity'\nbaseline = true\n[[rows]]\nmodel = 'biases'\n"
    (tmp_path / "mine.toml").write_text(f"recipes = ['demo']\n{rows}")
    settings, [port] = demo_settings | {"train.epochs": 1, "train.precision": "float32"}, free_ports(1)
    command = command_line(
        "benchmark", tmp_path / "mine.toml", "--json", "--dask", f"127.0.0.1:{port}", settings=settings
    )
    env = schedule.env | {"RECMILL_DATA_DIR": str(tmp_path / "data"), "RECMILL_PARTITION_ROWS": "3000"}
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    worker = [BIN / "dask", "worker", f"127.0.0.1:{port}", "--nthreads", 1, "--no-nanny", *loopback]
    with (
        running([BIN / "dask", "scheduler", "--port", port, *loopback], tmp_path / "scheduler", env),
        running(worker, tmp_path / "one", env) as one,
        running(worker, tmp_path / "two", env) as two,
    ):
        eventually(lambda: (tmp_path / "scheduler").read_text().count("Register worker") == 2)
        with (tmp_path / "out").open("w") as out, running(command, tmp_path / "log", env, stdout=out) as process:

            def busy_with_a_shard():
                assert process.poll() is None, (tmp_path / "log").read_text()
                return [w for w in (one, two) if "libtorch" in Path(f"/proc/{w.pid}/maps").read_text()]

            eventually(busy_with_a_shard)[0].kill()
            assert process.wait(300) == 0, (tmp_path / "log").read_text()

    [spread] = [recmill.Prepared(path=path, stages=[]) for path in tmp_path.glob("data/processed/dataset/*")]
    made_up.assert_same_tables(spread, demo)
    assert made_up.manifest(spread)["bert"]["texts_encoded"] == 0
    for cell in json.loads((tmp_path / "out").read_text())["cells"]:
        alone = recmill.train("demo", model=cell["row"], settings=settings, data_dir=demo.path.parents[2])
        scores = [pl.read_parquet(Path(path) / "predictions.parquet")["score"] for path in (cell["path"], alone.path)]
        np.testing.assert_allclose(*scores, atol=1e-6)
    flow_run = run_named(schedule, "benchmark-mine")
    # The server records tasks a little after they end.
    eventually(lambda: "benchmark" in [task["name"] for task in schedule.read("task_runs", flow_run)], every=0.5)
    tasks = [task["name"] for task in schedule.read("task_runs", flow_run)]
    assert [tasks.count(name) for name in ("read", "bert-shard", "train", "benchmark")] == [1, 4, 2, 1]
    assert "synthetic data" in summary_of(schedule, flow_run)


def start_a_run(api, deployment_name):
    """Start a run of a deployment once it is served, and return a function that reads the run's state."""
    named = {"deployments": {"name": {"any_": [deployment_name]}}}
    [deployment] = eventually(lambda: api.post("/deployments/filter", json=named).json(), every=0.5)
    run_id = api.post(f"/deployments/{deployment['id']}/create_flow_run", json={}).raise_for_status().json()["id"]
    return lambda: api.get(f"/flow_runs/{run_id}").json()["state_type"]


def test_the_run_of_a_killed_schedule_ends_as_crashed_on_a_shared_server(schedule, shop, tmp_path):
    command = command_line("schedule", shop, "--cron", "0 3 29 2 *", "--set", "latest.name=killed")
    env = schedule.env | {"RECMILL_DATA_DIR": str(tmp_path / "data"), "PREFECT_RUNNER_POLL_FREQUENCY": "1"}
    store, log = tmp_path / "data/processed", tmp_path / "log"
    # Each run waits for this lock, and so is still running when it is killed.
    with locked(store / ".locks/schedule-killed", ""):
        with running(command, log, env):
            first = start_a_run(schedule.api, "killed")
            eventually(lambda: "waiting for another run" in log.read_text())
        # That kill took the run's process too, so nobody could report it.
        assert first() == "RUNNING"
        with running(command, log, env) as process:
            eventually(lambda: first() == "CRASHED", every=0.5)
            second = start_a_run(schedule.api, "killed")
            eventually(lambda: "waiting for another run" in log.read_text())
            assert second() == "RUNNING"
            process.kill()
            eventually(lambda: second() == "CRASHED", seconds=30, every=0.5)
