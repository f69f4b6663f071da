"""Serving a schedule from this process, and ending its runs when the process ends."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import psutil
from prefect import Flow, serve
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from flows.runtime.crashed_runs import end_killed_runs, end_started_runs, mark_crashed
from flows.runtime.prefect_server import connect_to_server
from flows.runtime.request import STORE
from pipeline.errors import RecmillError
from pipeline.progress import log
from recmodels.registry import MODEL_PATH

# This variable holds the process id of the command that serves the schedule, if one does.
SERVED_BY = "RECMILL_SERVED_BY"
# An orphaned run tries this long to tell the server, which may have died too.
REPORT_SECONDS = 3


def serve_schedule(
    flow: Flow[..., Any], name: str, parameters: dict[str, Any], cron: str, timezone: str, port: int
) -> None:
    """Deploy the flow, and run it on its schedule until the process is stopped, which pauses the schedule."""
    try:
        deployment = flow.to_deployment(
            name,
            schedule=Cron(cron, timezone=timezone),
            parameters=parameters,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValueError:
        raise RecmillError(
            f'"{cron}" in {timezone} is not a schedule.\n'
            'Give five fields in quotes and a zone by name, as in --cron "0 3 * * *" --timezone Europe/Berlin.'
        ) from None
    assert isinstance(deployment, RunnerDeployment)
    # Prefect imports the flow from the working directory first, which may have a flows/ or pipeline.py of its own.
    empty = Path(parameters["data_dir"], STORE, ".serving")
    empty.mkdir(parents=True, exist_ok=True)
    with connect_to_server(port) as is_own_server:
        end_killed_runs(empty.parent)
        if is_own_server:
            # No run can have started on a server that is only seconds old, and none outlives its schedule.
            end_started_runs(flow.name, deployment.name)
        os.environ.setdefault(MODEL_PATH, str(Path.cwd()))
        os.chdir(empty)
        os.environ[SERVED_BY] = str(os.getpid())
        log.info('Serving %s at "%s", %s. Ctrl-C pauses it.', deployment.name, cron, timezone)
        serve(deployment, limit=1, print_starting_message=False)


def end_with_scheduler(run_id: UUID) -> None:
    """End this run as Crashed if the command that serves it dies. An orphan would hold its lock, and ignore Cancel."""
    if not (scheduler := os.environ.get(SERVED_BY)):
        return

    def report() -> None:
        # If this fails, the next schedule or run reports it.
        with suppress(Exception):
            mark_crashed(run_id)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(scheduler))
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        (reporter := threading.Thread(target=report, daemon=True)).start()
        reporter.join(REPORT_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
