"""The flow that a schedule runs, whether it is served from here or deployed to a work pool."""

import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from prefect import flow, serve
from prefect.artifacts import create_markdown_artifact
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from flows.markup import markdown_table
from flows.prefect_flow import as_task, within_flow
from flows.prefect_server import connected
from flows.prepare import preparing
from flows.request import Request, make_request
from flows.run import file_errors
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.locks import locked


@flow(name="recmill-schedule", persist_result=False)
def scheduled(
    recipe: str,
    model: str | None = None,
    settings: dict[str, Any] | None = None,
    data_dir: str | None = None,
    device: str = "auto",
    dask: str | None = None,
) -> None:
    """Refresh the recipe's sources, rebuild what they change, train the model if there is one, and move latest."""
    log.setLevel(logging.INFO)
    request = make_request(recipe, model, None, None, settings or {}, data_dir, device, is_scheduled=True)
    work = preparing([request])
    [plan] = work.plans
    if plan.promotion is None:
        raise RecmillError(f"{recipe} is a finished dataset, which never changes.\nSchedule its recipe.")
    name = plan.promotion.name.recipe
    # Unlike a limit of Prefect's, this holds across deployments and servers, and ends with a run that is killed.
    with file_errors(), locked(plan.store.root / ".locks" / f"schedule-{name}", name):
        # The schedule itself says how often to ask.
        if answers := as_task(lambda: work.refresh(default_hours=0), "refresh")():
            table = markdown_table([["source", "answer"], *answers.items()])
            create_markdown_artifact(table, description="Sources")
        within_flow(work, dask)


def serve_schedule(request: Request, name: str, cron: str, timezone: str, port: int, dask: str | None) -> None:
    """Until the process is stopped, which pauses the schedule."""
    try:
        deployment = scheduled.to_deployment(
            f"{name}-{request.model}" if request.model else name,
            schedule=Cron(cron, timezone=timezone),
            parameters={**request.from_anywhere(), "data_dir": str(request.data_dir), "dask": dask},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except (ValueError, ValidationError):
        raise RecmillError(
            f'"{cron}" in {timezone} is not a schedule.\n'
            'Give five fields in quotes and a zone by name, as in --cron "0 3 * * *" --timezone Europe/Berlin.'
        ) from None
    assert isinstance(deployment, RunnerDeployment)
    # Prefect imports the flow from the working directory first, which may have a flows/ or pipeline.py of its own.
    with connected(port), tempfile.TemporaryDirectory() as empty:
        os.chdir(Path(empty))
        log.info('Serving %s at "%s", %s. Ctrl-C pauses it.', deployment.name, cron, timezone)
        serve(deployment, limit=1, print_starting_message=False)
