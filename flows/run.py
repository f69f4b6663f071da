"""Carrying out a command: from the store if it is all there, or else in this process or as a Prefect flow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flows.orchestration.environment import configure_prefect
from flows.plan import Plan
from flows.work import Outcomes, Result, Runner, Work
from pipeline.errors import RecmillError
from pipeline.store.store import map_stages


def carry_out(work: Work[Result], data_dir: Path, with_prefect: bool, dask: str | None = None) -> Result:
    if dask and not with_prefect:
        raise RecmillError("It is Prefect that hands tasks to a cluster.\nGive --dask or --no-prefect, not both.")
    with file_errors():
        work.refresh()
        if not with_prefect:
            return work.steps(Runner(in_this_process))
        with suppress(_NotCachedError):
            return work.steps(Runner(_from_store))
        configure_prefect(data_dir)
        from flows.orchestration.tasks import run_as_flow

        return run_as_flow(work, dask)


def in_this_process(plan: Plan) -> Outcomes:
    plan.announce()
    return map_stages(plan.stages, plan.store.ensure)


class _NotCachedError(Exception):
    pass


def _from_store(plan: Plan) -> Outcomes:
    outcomes = plan.cached()
    if outcomes is None:
        raise _NotCachedError
    return outcomes


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        # Of a failed rename, the first name is only a draft's.
        place = f"{error.filename2 or error.filename}: " if error.filename else ""
        raise RecmillError(
            f"{place}{error.strerror}.\nCheck the path, its permissions and the free space, then run again."
        ) from None
