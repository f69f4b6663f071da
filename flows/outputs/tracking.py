"""Logging runs to the MLflow store that MLFLOW_TRACKING_URI names. A run never fails because of it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from flows.outputs.tracked_runs import Run, describe_model, describe_result, hide_secrets
from flows.runtime.model_stages import MODEL
from flows.runtime.results import NotPromotedError
from flows.runtime.runner import Job, NotCachedError
from pipeline.errors import RecmillError
from pipeline.progress import log

TRACKING_URI = "MLFLOW_TRACKING_URI"
TRACKED_COMMANDS = ("train", "nightly", "tune", "benchmark")
# MLflow runs in a process of its own. So it can be stopped, and its settings do not reach a caller who uses it too.
WRITER = Path(__file__).with_name("mlflow_writer.py")
NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
# By itself, MLflow tries a server that is down for over four minutes.
QUICK_RETRIES = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
TIMEOUT_SECONDS, SECONDS_PER_CHILD = 120, 1


@contextmanager
def tracked(job: Job[Any]) -> Iterator[Callable[[Any], None]]:
    """Log the block as one run when it ends, well or badly. It is given a function to call with the job's result."""
    results: list[Any] = []
    is_tracked, started = _is_tracked(job), time.time()

    def finish(status: str) -> None:
        if is_tracked:
            name = f"{job.command} {job.subject}".strip()
            run = describe_result(name, results[-1]) if results else _describe_unfinished(name, job)
            run = run.with_tags(command=job.command, scheduled=job.request.is_scheduled)
            _send(replace(run, status=status), started)

    try:
        yield results.append
    except NotCachedError:
        # The job starts again as a flow, which is tracked itself.
        raise
    except Exception as error:
        if isinstance(error, NotPromotedError):
            results.append(error.result)
        finish("FAILED")
        raise
    finish("FINISHED")


def _is_tracked(job: Job[Any]) -> bool:
    # A schedule without a model only prepares.
    only_prepares = job.command == "nightly" and not job.request.model
    if job.command not in TRACKED_COMMANDS or only_prepares or not os.environ.get(TRACKING_URI):
        return False
    if not find_spec("mlflow"):
        log.warning("%s is set, but this run is not logged there. Install recmill[mlflow].", TRACKING_URI)
        return False
    return True


def _describe_unfinished(name: str, job: Job[Any]) -> Run:
    """Describe a job that has no result. It may have got as far as its model, and failed only to write its lists."""
    plan = job.plans[0]
    if job.command in ("train", "nightly"):
        # The lookup reads the sources, which may be the cause of the failure.
        with suppress(RecmillError, OSError):
            if model := plan.lookup().get(MODEL):
                return describe_model(name, model.artifact.path, plan.dataset)
    return Run(name)


def _send(run: Run, started: float) -> None:
    message = {"run": asdict(run), "started": int(started * 1000), "ended": int(time.time() * 1000)}
    seconds = TIMEOUT_SECONDS + SECONDS_PER_CHILD * len(run.children)
    try:
        writer = subprocess.run(
            # -P keeps the script's own folder off the import path.
            [sys.executable, "-P", "-X", "utf8", WRITER],
            input=json.dumps(message),
            env=QUICK_RETRIES | os.environ | NO_TELEMETRY,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        _warn(f"It did not finish in {seconds} seconds.")
        return
    except OSError as error:
        _warn(str(error))
        return
    last_line = (writer.stdout.strip() or writer.stderr.strip()).rpartition("\n")[2]
    if writer.returncode:
        _warn(last_line)
    else:
        log.info("MLflow has this run as %s", last_line)


def _warn(cause: str) -> None:
    place = hide_secrets(os.environ[TRACKING_URI])
    log.warning("The run could not be logged to MLflow at %s. %s", place, hide_secrets(cause))
