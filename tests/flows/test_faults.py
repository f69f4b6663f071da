"""Kills, a full disk, and runs at the same time. benchmarks/faults.py does many more kills, on real data."""

import errno
import json
import logging
import multiprocessing
import random
import signal
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import recmill
from pipeline.stages.generate.builder import write_synthetic
from tests import made_up
from tests.servers import eventually

# The libraries are imported once, and not by every process.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "recmill",
        "recmodels.evaluation.evaluate",
        "torch._dynamo",
        "transformers.models.bert.modeling_bert",
        "pipeline.stages.embeddings.bert",
        "gensim.models",
    ]
)


def train(options, log_file):
    logging.basicConfig(filename=log_file, level=logging.INFO, format="%(message)s")
    result = recmill.train("demo", model="mf", **options)
    log_file.with_suffix(".json").write_text(json.dumps([str(result.dataset), str(result.path)]))


def start(options, log_file):
    log_file.write_text("")
    process = PROCESSES.Process(target=train, args=(options, log_file), daemon=True)
    process.start()
    return process


def finish(process, log_file):
    process.join(180)
    assert process.exitcode == 0, log_file.read_text()
    return [
        recmill.Prepared(path=Path(path), stages=[]) for path in json.loads(log_file.with_suffix(".json").read_text())
    ]


@pytest.fixture
def options(host, tmp_path, demo_settings):
    write_synthetic(tmp_path, n_users=40, n_films=100)
    host.files["/ml.zip"], host.seconds_per_file = (tmp_path / "ml-synthetic.zip").read_bytes(), 0.2
    settings = demo_settings | {"train.epochs": 80, "train.patience": 80, "train.catalogue_users": 0}
    options = {"source": f"{host.url}/ml.zip", "imdb": tmp_path / "imdb", "settings": settings, "device": "cpu"}
    return options | {"data_dir": tmp_path / "data"}


@pytest.mark.processes
def test_after_kills_in_every_phase_a_run_ends_as_an_unbroken_one(ok, options, tmp_path):
    log, rng = tmp_path / "log", random.Random(0)
    for moment in ("ml.zip: downloading", "filter: building", "bert: encoding", "epoch 3:"):
        process = start(options, log)
        eventually(lambda moment=moment: moment in log.read_text(), every=0.002)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    dataset, model = finish(start(options, log), log)
    assert "Resuming after epoch" in log.read_text()
    unbroken = finish(start(options | {"data_dir": tmp_path / "unbroken"}, log), log)
    made_up.assert_same_tables(dataset, unbroken[0])
    assert made_up.file_hashes(model)["weights.npz"] == made_up.file_hashes(unbroken[1])["weights.npz"]
    assert ok("verify").endswith("none damaged.")
    assert not list(tmp_path.glob("data/processed/.[bw]*/*"))


@pytest.mark.processes
def test_four_processes_at_once_download_and_build_everything_once(options, host, tmp_path):
    logs = [tmp_path / f"log{number}" for number in range(4)]
    results = list(map(finish, [start(options, log) for log in logs], logs))
    lines = Counter(line for log in logs for line in log.read_text().splitlines())
    assert results.count(results[0]) == 4
    assert [count for line, count in lines.items() if line.endswith(": building")] == [1] * 16
    assert len(host.requests) == 1
    assert any("waiting for another run" in line for line in lines)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), pl.exceptions.ComputeError("could not write")])
def test_a_full_disk_is_named_and_loses_nothing(cli, ok, shop, monkeypatch, error):
    def fail(*_, **__):
        raise error

    with monkeypatch.context() as full:
        full.setattr("pipeline.stages.attributes.builder.build", fail)
        if not isinstance(error, OSError):
            full.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
        status, _, err = cli("prepare", shop, "--no-prefect")
    assert (status, "processed is full" in err) == (2, True)
    stages = ok("prepare", shop, "--json")["stages"]
    assert [stage["name"] for stage in stages if stage["status"] == "built"] == ["attributes", "audit", "dataset"]
