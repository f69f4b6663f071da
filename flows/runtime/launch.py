"""Starting a job: from the store if it is all there, and otherwise in this process or as a Prefect flow."""

import pkgutil
from contextlib import suppress

from flows.outputs.tracking import tracked
from flows.runtime.prefect_settings import configure_prefect
from flows.runtime.runner import CacheOnlyRunner, Job, LocalRunner, NotCachedError, Result, Runner
from pipeline.errors import RecmillError
from pipeline.store.locks import running_job

# Nearly every flow needs these, and the wait for the embedded server is long enough to import them.
_PRELOADED = ("prefect.flow_engine", "prefect.task_engine", "fastapi", "numpy", "polars", "pyarrow.parquet")


def launch(job: Job[Result], prefect: bool, dask: str | None = None) -> Result:
    """Run a job. With `prefect`, one that has anything to build runs as its flow, on an embedded server if need be."""
    if dask and not prefect:
        raise RecmillError(
            "It is Prefect that hands tasks to a cluster.\n"
            "Give --dask or --no-prefect, not both. In Python, add prefect=True."
        )
    try:
        with running_job(job.request.store_root):
            job.refresh_sources()
            if not prefect:
                return _run_here(job, LocalRunner())
            with suppress(NotCachedError):
                return _run_here(job, CacheOnlyRunner())
            return _run_flow(job, dask)
    finally:
        job.request.catalog.save()


def _run_here(job: Job[Result], runner: Runner) -> Result:
    with tracked(job) as record:
        result = job.run(runner)
        record(result)
    return result


def _run_flow(job: Job[Result], dask: str | None) -> Result:
    configure_prefect(job.request.data_dir)
    from flows.runtime.prefect_server import connect_to_server

    module = f"flows.{job.command}"
    with connect_to_server(preload=[module, *_PRELOADED]):
        from flows.runtime.prefect_runner import run_name

        flow = pkgutil.resolve_name(f"{module}:{job.command}")
        result: Result = flow.with_options(flow_run_name=run_name(job))(**job.flow_parameters(), dask=dask)
    return result
