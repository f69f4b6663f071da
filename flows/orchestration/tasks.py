"""The Prefect flows: one task for each stage, which starts when the stages that it reads have finished."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from typing import Any
from uuid import UUID

from prefect import Task, flow
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from flows.orchestration.interruption import Interruption
from flows.orchestration.server import connected
from flows.plan import Plan
from flows.work import Outcomes, Result, Runner, Work
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.stage import Stage
from pipeline.store.store import StageOutcome, Store, map_stages

# More parts than workers, so that none waits long for the slowest.
PARTS_PER_WORKER = 2

_interruption = Interruption()


def run_as_flow(work: Work[Result], dask: str | None) -> Result:
    @flow(name=f"recmill-{work.command}", flow_run_name=_name_of(work), persist_result=False)
    def command() -> Result:
        return within_flow(work, dask)

    with connected():
        return command()


def within_flow(work: Work[Result], dask: str | None) -> Result:
    with _task_runner(dask, work.plans[0].store) as (task_runner, workers):
        tasks = _Tasks(task_runner, PARTS_PER_WORKER * workers)
        result = work.steps(Runner(tasks.execute, tasks.side_by_side if workers else map))
    create_markdown_artifact(work.summary(result), key=_name_of(work), description="What the run made")
    return result


def as_task(function: Callable[..., Any], name: str) -> Task[..., Any]:
    # Prefect's own cache would miss an edited input and a deleted output.
    return Task(function, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)


def _name_of(work: Work[Result]) -> str:
    """Only letters, digits and dashes may stand in an artifact's key, and braces in a run's name are a template."""
    return re.sub(r"[^a-z0-9]+", "-", f"{work.command} {work.subject}".lower()).strip("-")


@contextmanager
def _task_runner(dask: str | None, store: Store) -> Iterator[tuple[TaskRunner[Any], int]]:
    """With the number of a cluster's workers."""
    if dask:
        from flows.orchestration.cluster import on_cluster

        with on_cluster(dask, store.root) as runner_and_workers:
            yield runner_and_workers
        return
    with ThreadPoolTaskRunner[Any]() as threads:
        try:
            yield threads, 0
        except BaseException as error:
            if not isinstance(error, Exception):
                # Otherwise Ctrl-C or a cancellation would wait for a training run to end.
                _interruption.send()
            raise


class _Tasks:
    def __init__(self, task_runner: TaskRunner[Any], parts: int) -> None:
        self._task_runner, self._parts = task_runner, parts
        # A stage that several plans share is one task, or each copy would hold a worker while it waits for the lock.
        self._futures: dict[str, PrefectFuture[StageOutcome]] = {}
        self._lock = threading.Lock()

    def execute(self, plan: Plan) -> Outcomes:
        found = plan.lookup()
        if len(found) == len(plan.stages):
            return found
        plan.announce()
        with self._lock:
            futures = map_stages(plan.stages, partial(self._submit, plan.store, found))
        progress = create_progress_artifact(0, description=plan.heading or f"Stages up to {plan.stages[-1].name}")
        assert isinstance(progress, UUID)
        for done, future in enumerate(futures.values(), 1):
            future.wait()
            if future.state.is_completed():
                update_progress_artifact(progress, 100 * done / len(futures))
        # In the stages' order, the first failure is a cause and not a consequence.
        return {name: future.result() for name, future in futures.items()}

    def side_by_side(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """The threads only wait for the cluster. A failure lets the other parts finish, and be kept."""
        pool = ThreadPoolExecutor(self._parts)
        try:
            parts = [pool.submit(copy_context().run, function, item) for item in items]
            pool.shutdown()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [part.result() for part in parts]

    def _submit(
        self, store: Store, found: Outcomes, stage: Stage, upstream: dict[str, PrefectFuture[StageOutcome]]
    ) -> PrefectFuture[StageOutcome]:
        identity = repr((stage, sorted(map(id, upstream.values()))))
        if identity not in self._futures:
            submit, arguments = self._task_runner.submit, {"store": store, "stage": stage, "upstream": upstream}
            count = self._parts if stage.shard and stage.name not in found else 0
            shards = [
                submit(as_task(_build_shard, f"{stage.name}-shard"), {**arguments, "number": number, "count": count})
                for number in range(count)
            ]
            self._futures[identity] = submit(as_task(_ensure, stage.name), arguments, wait_for=shards)
        return self._futures[identity]


def _ensure(store: Store, stage: Stage, upstream: Outcomes) -> StageOutcome:
    try:
        with _interruption.reaches_this_thread():
            return store.ensure(stage, upstream)
    except Exception:
        log.info("%s: failed. Stages that do not need it will finish first, and be kept.", stage.name)
        raise


def _build_shard(store: Store, stage: Stage, upstream: Outcomes, number: int, count: int) -> None:
    # The stage itself then meets the same mistake, and reports it once.
    with suppress(RecmillError, OSError):
        store.build_shard(stage, upstream, number, count)
