"""Carrying out a request: from the store if it is all there, or else in this process or as a Prefect flow."""

from collections.abc import Iterator
from contextlib import contextmanager

from flows.plan import make_plan
from flows.prefect_setup import configure_prefect
from flows.request import Request
from flows.result import Prepared, Trained, result_of
from pipeline.errors import RecmillError
from pipeline.store.store import walk


def run(request: Request, with_prefect: bool) -> Prepared | Trained:
    with file_errors():
        plan = make_plan(request)
        if not with_prefect:
            return result_of(plan, walk(plan.stages, plan.store.ensure))
        cached = {name: found for name, found in walk(plan.stages, plan.store.lookup).items() if found}
        if len(cached) == len(plan.stages):
            return result_of(plan, cached)
        configure_prefect(request.data_dir)
        from flows.prefect_flow import run_as_flow

        return run_as_flow(request, plan)


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        place = f"{error.filename}: " if error.filename else ""
        raise RecmillError(
            f"{place}{error.strerror}.\nCheck the path, its permissions and the free space, then run again."
        ) from None
