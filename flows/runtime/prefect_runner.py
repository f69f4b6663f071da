"""Running a job's plans inside a Prefect flow, with one task for each stage."""

import ctypes
import importlib
import logging
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from prefect import Task
from prefect.artifacts import create_markdown_artifact, create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.futures import PrefectFuture
from prefect.logging.handlers import APILogHandler
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from flows.runtime.plan import Plan
from flows.runtime.prefect_server import wait_until_recorded
from flows.runtime.runner import Item, Job, Outcomes, Result, Runner
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.integrity import DamagedStageError
from pipeline.store.locks import running_job
from pipeline.store.stage import Stage, Workers
from pipeline.store.store import StageOutcome, Store, map_stages

# There are more shards than workers, so that no worker waits long for the slowest.
SHARDS_PER_WORKER = 2


@contextmanager
def prefect_runner(job: Job[Any], dask: str | None) -> Iterator[Runner]:
    """Open the runner of a flow. Its tasks run on threads, or on the Dask cluster at the address `dask`."""
    _send_log_to_prefect()
    _let_ctrl_c_end_waits()
    try:
        with running_job(job.request.store_root):
            if dask:
                from flows.runtime.dask_cluster import connect_to_cluster

                with connect_to_cluster(dask, job.request.store_root) as (task_runner, workers):
                    yield PrefectRunner(task_runner, workers)
            else:
                with ThreadPoolTaskRunner[Any]() as threads, _StageThreads().interrupted_with_flow():
                    yield PrefectRunner(threads)
    finally:
        job.request.catalog.save()


def publish_summary(job: Job[Result], result: Result) -> None:
    """Attach the job's summary to the flow run."""
    create_markdown_artifact(job.summary(result), key=run_name(job), description="What the run made")


def run_name(job: Job[Any]) -> str:
    """Name a run in letters, digits and dashes, which is all that an artifact's key may hold."""
    return re.sub(r"[^a-z0-9]+", "-", f"{job.command} {job.subject}".lower()).strip("-")


def as_task(function: Callable[..., Any], name: str) -> Task[..., Any]:
    """Make a task without Prefect's own cache, which would miss an edited input and a deleted output."""
    return Task(function, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)


class PrefectRunner(Runner):
    """Submits each stage as a task, which starts when the stages that it reads have finished.

    Args:
        task_runner: Where the tasks run.
        cluster: The workers to which a stage hands its partitions, if the tasks run on a cluster.
    """

    def __init__(self, task_runner: TaskRunner[Any], cluster: Workers | None = None) -> None:
        self._task_runner, self._cluster = task_runner, cluster
        # A stage that has shards is split into so many tasks, and so many plans run side by side.
        self._n_shards = SHARDS_PER_WORKER * cluster.count if cluster else 0
        # A stage that several plans share is one task, or each copy would hold a worker while it waits for the lock.
        self._futures: dict[str, PrefectFuture[StageOutcome]] = {}
        self._lock = threading.Lock()

    def build(self, plan: Plan, cached: Outcomes) -> Outcomes:
        if plan.heading:
            log.info("%s", plan.heading)
        store = replace(plan.store, workers=self._cluster) if self._cluster else plan.store
        with self._lock:
            futures = map_stages(plan.stages, partial(self._submit, store, cached))
        progress = create_progress_artifact(0, description=plan.heading or f"Stages up to {plan.stages[-1].name}")
        assert isinstance(progress, UUID)
        for done, future in enumerate(futures.values(), 1):
            future.wait()
            if future.state.is_completed():
                update_progress_artifact(progress, 100 * done / len(futures))
        wait_until_recorded([future.task_run_id for future in futures.values() if future.state.is_final()])
        try:
            # In the order of the stages, the first failure is a cause and not a consequence.
            return {name: future.result() for name, future in futures.items()}
        except DamagedStageError:
            # The next attempt must not be given the tasks that took the damaged stage for cached.
            with self._lock:
                self._futures.clear()
            raise

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        if not self._n_shards:
            return super().map(function, items)
        # The threads only wait for the cluster. After a failure the other parts finish, and are kept.
        pool = ThreadPoolExecutor(self._n_shards)
        try:
            parts = [pool.submit(copy_context().run, function, item) for item in items]
            pool.shutdown()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [part.result() for part in parts]

    def _submit(
        self, store: Store, cached: Outcomes, stage: Stage, upstream: dict[str, PrefectFuture[StageOutcome]]
    ) -> PrefectFuture[StageOutcome]:
        identity = repr((stage, sorted(id(future) for future in upstream.values())))
        if identity not in self._futures:
            submit, arguments = self._task_runner.submit, {"store": store, "stage": stage, "upstream": upstream}
            count = self._n_shards if stage.shard and stage.name not in cached else 0
            shards = [
                submit(as_task(_build_shard, f"{stage.name}-shard"), {**arguments, "number": number, "count": count})
                for number in range(count)
            ]
            self._futures[identity] = submit(as_task(_build_stage, stage.name), arguments, wait_for=shards)
        return self._futures[identity]


class _StageThreads:
    """The threads that are building a flow's stages. Ctrl-C would not reach them by itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: set[int] = set()
        self._is_interrupted = False

    @contextmanager
    def interrupted_with_flow(self) -> Iterator[None]:
        """Pass on Ctrl-C or a cancellation, which would otherwise wait for a training run to end."""
        token = _stage_threads.set(self)
        try:
            yield
        except Exception:
            raise
        except BaseException:
            self._interrupt()
            raise
        finally:
            _stage_threads.reset(token)

    @contextmanager
    def including_this_thread(self) -> Iterator[None]:
        """Let the interrupt reach the calling thread."""
        with self._lock:
            if self._is_interrupted:
                raise KeyboardInterrupt
            self._threads.add(threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._threads.discard(threading.get_ident())

    def _interrupt(self) -> None:
        # Each stage unwinds as it would in the main thread, removing its partial output and releasing its lock.
        with self._lock:
            self._is_interrupted = True
            for thread in self._threads:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))


# A task's thread inherits it from its flow. A Dask worker has none.
_stage_threads: ContextVar[_StageThreads | None] = ContextVar("stage_threads", default=None)


def _build_stage(store: Store, stage: Stage, upstream: Outcomes) -> StageOutcome:
    try:
        with (_stage_threads.get() or _StageThreads()).including_this_thread():
            return store.ensure(stage, upstream)
    except DamagedStageError:
        raise
    except Exception:
        log.info("%s: failed. Stages that do not need it will finish first, and be kept.", stage.name)
        raise


def _build_shard(store: Store, stage: Stage, upstream: Outcomes, number: int, count: int) -> None:
    # The stage itself then meets the same mistake, and reports it once.
    with suppress(RecmillError, OSError):
        store.build_shard(stage, upstream, number, count)


def _let_ctrl_c_end_waits() -> None:
    """Undo what importing polars does to SIGINT: a wait for a task would resume after it, until the task has ended."""
    # A stage might otherwise import it later.
    importlib.import_module("polars")
    if sys.platform != "win32":
        signal.siginterrupt(signal.SIGINT, True)


def _send_log_to_prefect() -> None:
    """Show recmill's log in the run that writes it, even if the user has not listed it among Prefect's loggers."""
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
    if not any(isinstance(handler, APILogHandler) for handler in log.handlers):
        handler = APILogHandler()
        handler.addFilter(lambda _: bool(FlowRunContext.get() or TaskRunContext.get()))
        log.addHandler(handler)
