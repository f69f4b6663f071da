"""The flow that a schedule runs, whether it is served from here or deployed to a work pool."""

import os
import threading
import time
from pathlib import Path
from typing import Any

from prefect import flow, serve
from prefect.artifacts import create_markdown_artifact
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from flows.markup import markdown_table
from flows.orchestration.server import connected
from flows.orchestration.tasks import as_task, within_flow
from flows.prepare import scheduled_work
from flows.request import STORE, make_request
from flows.result import Prepared, Trained
from flows.run import file_errors
from flows.terminal import logging_to_stderr
from flows.work import Work
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.locks import locked

# The process id of the command that serves the schedule, if one does.
SERVED_BY = "RECMILL_SERVED_BY"


@flow(name="recmill-schedule", persist_result=False)
def scheduled(
    recipe: str,
    model: str | None = None,
    settings: dict[str, Any] | None = None,
    data_dir: str | None = None,
    device: str = "auto",
    dask: str | None = None,
    recommend: str | None = None,
    top: int = 10,
) -> None:
    """Refresh the recipe's sources, rebuild what they change, train the model if there is one, and move latest.

    `recommend` is a Parquet file, which then gets every user's `top` items.
    """
    if server := os.environ.get(SERVED_BY):
        threading.Thread(target=_end_with, args=[int(server)], daemon=True).start()
    with logging_to_stderr():
        try:
            with file_errors():
                request = make_request(recipe, model, None, None, settings or {}, data_dir, device, is_scheduled=True)
                _run(*scheduled_work(request, Path(recommend) if recommend else None, top), dask)
        except Exception as error:
            log.error("The run failed: %s", error)
            raise
        log.info("The run is done")


def _run(name: str, work: Work[list[Prepared | Trained]], dask: str | None) -> None:
    # Unlike a limit of Prefect's, this holds across deployments and servers, and ends with a run that is killed.
    with locked(work.plans[0].store.root / ".locks" / f"schedule-{name}", name):
        # The schedule itself says how often to ask.
        if answers := as_task(lambda: work.refresh(default_hours=0), "refresh")():
            create_markdown_artifact(markdown_table([["source", "answer"], *answers.items()]), description="Sources")
        within_flow(work, dask)


def _end_with(process: int) -> None:
    """An orphan could report to no one, and would hold the recipe's lock while it tried."""
    while os.getppid() == process:
        time.sleep(1)
    os._exit(1)


def serve_schedule(name: str, parameters: dict[str, Any], cron: str, timezone: str, port: int) -> None:
    """Until the process is stopped, which pauses the schedule."""
    try:
        deployment = scheduled.to_deployment(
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
    with connected(port):
        os.chdir(empty)
        os.environ[SERVED_BY] = str(os.getpid())
        log.info('Serving %s at "%s", %s. Ctrl-C pauses it.', deployment.name, cron, timezone)
        serve(deployment, limit=1, print_starting_message=False)
