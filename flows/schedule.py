"""The flow that a schedule runs, whether it is served by `recmill schedule` or deployed to a work pool."""

from typing import Any
from uuid import UUID

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import flow_run

from flows.jobs.schedule import ScheduledRun
from flows.report.markup import markdown_table
from flows.runtime.crashed_runs import end_killed_runs, recorded_as_running
from flows.runtime.errors import user_errors
from flows.runtime.prefect_runner import as_task, prefect_runner, publish_summary
from flows.runtime.request import make_request
from flows.runtime.scheduler import end_with_scheduler
from flows.runtime.terminal import logging_to_stderr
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
    recommend: str | None = None,
    top: int = 10,
    table: str | None = None,
) -> None:
    """Refresh the recipe's sources, rebuild what they change, train the model if there is one, and move latest.

    `recommend` is a file, or a database with its `table`, which then gets every user's `top` items.
    """
    run_id = UUID(flow_run.id)
    end_with_scheduler(run_id)
    with logging_to_stderr():
        try:
            with user_errors():
                request = make_request(recipe, model, None, None, settings, data_dir, device, is_scheduled=True)
                with recorded_as_running(request.store_root, run_id):
                    end_killed_runs(request.store_root)
                    _refresh_and_rebuild(ScheduledRun(request, recommend, top, table), dask)
        except Exception as error:
            log.error("The run failed: %s", error)
            raise
        log.info("The run is done")


def _refresh_and_rebuild(run: ScheduledRun, dask: str | None) -> None:
    job = run.job
    # Unlike a limit of Prefect's, this lock holds across deployments and servers, and ends with a run that is killed.
    with locked(job.request.store_root / ".locks" / f"schedule-{run.recipe_name}", run.recipe_name):
        # The schedule itself says how often to ask.
        if answers := as_task(lambda: job.refresh_sources(default_hours=0), "refresh")():
            create_markdown_artifact(markdown_table([["source", "answer"], *answers.items()]), description="Sources")
        with prefect_runner(job, dask) as runner:
            # A model that misses a floor raises here, so only one that has become latest makes recommendations.
            result = job.run(runner)
            if run.out:
                result = run.write_recommendations(runner, result)
        publish_summary(job, result)
