"""The flow that a schedule runs, whether it is served by `recmill schedule` or deployed to a work pool."""

from typing import Any
from uuid import UUID

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from flows.jobs.nightly import NightlyJob
from flows.outputs.tracking import tracked
from flows.report.markup import markdown_table
from flows.runtime.crashed_runs import end_killed_runs, recorded_as_running
from flows.runtime.errors import user_errors
from flows.runtime.prefect_runner import as_task, prefect_runner, publish_summary
from flows.runtime.promotion import require_not_rejected
from flows.runtime.request import make_request
from flows.runtime.results import Trained
from flows.runtime.scheduler import end_with_scheduler
from flows.runtime.terminal import logging_to_stderr
from pipeline.progress import log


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
    table: str | None = None,
    list_options: dict[str, Any] | None = None,
) -> None:
    """Refresh the recipe's sources, rebuild what they change, train the model if there is one, and move latest.

    `recommend` is a file, or a database with its `table`, which then gets every user's `top` items.
    `list_options` has any further arguments of `recmill.nightly` for those lists, such as {"where": "in_stock"}.
    """
    run_id = UUID(flow_run.id)
    end_with_scheduler(run_id)
    with logging_to_stderr():
        try:
            with user_errors():
                request = make_request(recipe, model, None, None, settings, data_dir, device)
                with recorded_as_running(request.store_root, run_id):
                    end_killed_runs(request.store_root)
                    _refresh_and_rebuild(NightlyJob(request, recommend, top, table, **list_options or {}), dask)
        except Exception as error:
            log.error("The run failed: %s", error)
            raise
        log.info("The run is done")


def _refresh_and_rebuild(job: NightlyJob, dask: str | None) -> None:
    if answers := as_task(lambda: job.refresh_sources(), "refresh")():
        create_markdown_artifact(markdown_table([["source", "answer"], *answers.items()]), description="Sources")
    with tracked(job) as record, prefect_runner(job, dask) as runner:
        result = job.build_and_serve(runner)
        record(result)
        publish_summary(job, result)
        if isinstance(result, Trained):
            require_not_rejected(result)
