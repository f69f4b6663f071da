"""The command as a flow on the embedded server, which is started anew by each."""

import hashlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from flows.runtime.prefect_settings import NO_TELEMETRY, configure_prefect
from flows.runtime.request import make_request
from pipeline.store import hashing
from tests.command import command_line, recmill_command
from tests.made_up import flip_a_byte
from tests.servers import eventually, running


@pytest.mark.servers
def test_after_a_kill_a_run_is_one_task_for_each_stage_and_a_summary(shop, tmp_path, host):
    # The proxy must not be asked for anything on loopback.
    data_dir, home = tmp_path / "data", {"HOME": str(tmp_path), "http_proxy": host.url, "no_proxy": "example.org"}
    arguments = ("prepare", shop, "--json", "--data-dir", data_dir)
    database = data_dir / "prefect/prefect.db"
    with running(command_line(*arguments), env=home) as process:
        eventually(database.exists)
        [server] = psutil.Process(process.pid).children()
        process.kill()
        eventually(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, seconds=10)
    # The worst that a kill in the middle of its creation can leave.
    database.write_bytes(b"half a database")

    done = recmill_command(*arguments, env=home)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / ".prefect").exists()
    assert not host.requests
    assert "Traceback" not in (data_dir / "prefect/server.log").read_text()
    with closing(sqlite3.connect(database)) as runs:
        assert runs.execute("select name, state_type from flow_run").fetchall() == [("prepare-recipe", "COMPLETED")]
        tasks = runs.execute("select name, state_type from task_run").fetchall()
        artifacts = dict(runs.execute("select type, data from artifact"))
    assert sorted(tasks) == sorted((stage["name"], "COMPLETED") for stage in json.loads(done.stdout)["stages"])
    assert "| attributes | built |" in artifacts["markdown"]
    assert float(artifacts["progress"]) == 100


@pytest.mark.servers
def test_two_first_runs_at_once_are_both_recorded(shop, tmp_path):
    commands = [command_line("prepare", shop, "--data-dir", tmp_path, settings={"seed": seed}) for seed in (1, 2)]
    with running(commands[0]) as first, running(commands[1]) as second:
        assert (first.wait(600), second.wait(600)) == (0, 0)
    with closing(sqlite3.connect(tmp_path / "prefect/prefect.db")) as runs:
        assert runs.execute("select state_type from flow_run").fetchall() == [("COMPLETED",)] * 2
        assert runs.execute("select distinct state_type from task_run").fetchall() == [("COMPLETED",)]


@pytest.mark.servers
def test_a_server_named_in_a_profile_is_used_in_place_of_the_embedded_one(shop, tmp_path):
    (home := tmp_path / "home").mkdir()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/api"
        (home / "profiles.toml").write_text(f'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{url}"\n')
        done = recmill_command("prepare", shop, "--data-dir", tmp_path, env={"PREFECT_HOME": str(home)})
    assert done.stderr.startswith("Error: The Prefect server at PREFECT_API_URL does not answer")
    assert not (home / "prefect.db").exists()


USERS_FLOW = """
import sys
import recmill
from flows.runtime.prefect_server import connect_to_server
from prefect import flow

@flow
def nightly(recipe):
    trained = recmill.train_flow(recipe, model="biases")
    assert recmill.evaluate_flow(trained).metrics == trained.metrics
    recmill.recommend_flow(trained, out="top.parquet")

with connect_to_server():
    nightly(sys.argv[1])
"""


@pytest.mark.servers
def test_inside_a_users_flow_ours_are_subflows_with_tasks_and_logs(shop, tmp_path):
    (tmp_path / "nightly.py").write_text(USERS_FLOW)
    (tmp_path / "home").mkdir()
    env = os.environ | NO_TELEMETRY | {"PREFECT_HOME": str(tmp_path / "home")}
    done = subprocess.run([sys.executable, "nightly.py", shop], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    with closing(sqlite3.connect(tmp_path / "home/prefect.db")) as runs:
        query = "select flow.name from flow_run join flow on flow_id = flow.id where parent_task_run_id is not null"
        assert {name for (name,) in runs.execute(query)} == {"recmill-train", "recmill-evaluate", "recmill-recommend"}
        assert {"split", "train", "evaluate", "recommend"} <= {
            row[0] for row in runs.execute("select name from task_run")
        }
        assert runs.execute("select count(*) from log where message like 'epoch 1:%'").fetchall() == [(1,)]
    assert (tmp_path / "top.parquet").exists()


def test_a_password_is_not_among_a_flows_parameters(tmp_path):
    address = "https://me:secret@example.org/shop.zip"
    parameters = make_request("custom", source=address, data_dir=tmp_path).flow_parameters()
    assert "secret" not in str(parameters)
    assert make_request("custom", **parameters).overrides == {"source.path": address}


@pytest.mark.servers
def test_ctrl_c_stops_a_running_stage_and_keeps_its_epochs(ok, shop, tmp_path):
    endless = {"train.epochs": 100_000, "train.patience": 100_000}
    command = command_line("train", ok("prepare", shop), "--model", "mf", settings=endless)
    with running(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("epoch 2") for line in process.stderr)
        [server] = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        _, rest = process.communicate(timeout=90)
    assert (process.returncode, server.is_running()) == (130, False)
    assert "Traceback" not in rest
    assert rest.endswith("the same command carries on.\n")
    assert not list(tmp_path.glob("data/processed/.building/*"))
    assert list(tmp_path.glob("data/processed/.work/train-*/epoch.pt"))


def test_a_server_that_does_not_answer_is_a_short_message(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/api"
        done = recmill_command("prepare", "demo", "--data-dir", tmp_path, env={"PREFECT_API_URL": url})
    assert done.returncode == 2
    assert done.stderr.startswith("Error: The Prefect server at PREFECT_API_URL does not answer")


def test_telemetry_is_off_and_a_users_home_is_kept(tmp_path, monkeypatch):
    environment = {"PREFECT_HOME": "/elsewhere"}
    monkeypatch.setattr("os.environ", environment)
    configure_prefect(tmp_path)
    assert environment["PREFECT_HOME"] == "/elsewhere"
    assert (environment["DO_NOT_TRACK"], environment["PREFECT_SERVER_ANALYTICS_ENABLED"]) == ("1", "false")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, None),
        ({"NO_PROXY": ".corp, localhost", "HTTP_PROXY": "http://proxy"}, ".corp,localhost,127.0.0.1"),
        ({"no_proxy": "*", "http_proxy": "http://proxy"}, "*"),
    ],
)
def test_loopback_is_added_to_the_hosts_that_bypass_a_proxy(tmp_path, monkeypatch, given, expected):
    monkeypatch.setattr("os.environ", environment := dict(given))
    configure_prefect(tmp_path)
    assert environment.get("no_proxy") == expected


@pytest.mark.servers
def test_a_flow_rebuilds_a_stage_that_a_build_finds_damaged(ok, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "SETTLE_NANOSECONDS", 0)
    table = Path(ok("prepare", shop)) / "interactions.parquet"
    healthy = hashing.hash_file(table)
    flip_a_byte(table)
    # A failing disk leaves the file's times as they were, and so its saved hash looks valid.
    monkeypatch.setattr(hashing, "hash_file", lambda _: healthy)
    hashing.FileHashes(tmp_path / "data/processed/.hashes").of(table)
    done = recmill_command("train", shop, "--model", "popularity")
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert hashlib.sha256(table.read_bytes()).hexdigest() == healthy
