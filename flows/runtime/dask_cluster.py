"""A Dask cluster whose workers share the data directory."""

import ctypes
import logging
import os
import platform
import socket
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dask.system import cpu_count
from distributed import Client, Future, LocalCluster, Worker, WorkerPlugin, worker_client
from prefect.settings import get_current_settings
from prefect_dask.task_runners import DaskTaskRunner

from flows.runtime.prefect_settings import NO_TELEMETRY, bypass_proxy_for_loopback
from pipeline.errors import RecmillError
from pipeline.partitioned import pack_tables, unpack_tables
from pipeline.progress import log
from pipeline.store.locks import locked_if_free
from pipeline.store.stage import Item, Result, Workers

LOCAL = "local"
LOCAL_CPU_WORKERS = 2
WAIT_SECONDS = 60
# So many partitions for each worker are started ahead of the one that a stage waits for. Their results wait in memory.
PARTITIONS_AHEAD = 3
# M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, as high as glibc would raise them by itself.
_MALLOC_THRESHOLDS = {-1: 64 << 20, -3: 32 << 20}

# In a worker, the lock on its GPU. It is held for as long as the process lives.
_gpu_lock = ExitStack()


@contextmanager
def connect_to_cluster(address: str, root: Path) -> Iterator[tuple[DaskTaskRunner, "DaskWorkers"]]:
    """Connect to a scheduler, or start a local cluster, and yield its task runner and its workers."""
    with ExitStack() as stack:
        if address == LOCAL:
            address = stack.enter_context(_local_cluster()).scheduler_address
        runner = DaskTaskRunner(address=address, client_kwargs={"timeout": WAIT_SECONDS / 4})
        try:
            client = stack.enter_context(runner).client
            client.wait_for_workers(1, WAIT_SECONDS)
        except (OSError, ValueError) as error:
            raise RecmillError(
                f"--dask {address}: no scheduler with a worker answers there ({error}).\n"
                "Start one, or use --dask local."
            ) from None
        _check_workers(client, root)
        client.register_plugin(_WorkerSetup(root))
        client.forward_logging(log.name)
        workers = len(client.nthreads())
        log.info("Dask: %d workers at %s", workers, address)
        yield runner, DaskWorkers(workers)


@dataclass(frozen=True)
class DaskWorkers(Workers):
    """Lets a stage that is running on one worker hand its partitions to all of them."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        # Inside this block the stage does not count against its worker's threads, so that worker takes partitions too.
        with worker_client() as client:
            # The function may hold all the users' ids, so it travels to each worker once and not with every item.
            [shared] = client.scatter([function], broadcast=True, hash=False)
            started: deque[Future[Any]] = deque()
            for item in items:
                # As an argument of its own, an item that is a tuple would be searched for Dask's keys and tasks.
                started.append(client.submit(partial(_call_on, item), shared, key=f"partition-{uuid.uuid4().hex}"))
                if len(started) > PARTITIONS_AHEAD * self.count:
                    yield unpack_tables(started.popleft().result())
            while started:
                yield unpack_tables(started.popleft().result())


def _call_on(item: Item, function: Callable[[Item], Result]) -> Any:
    return pack_tables(function(item))


def claim_gpu(root: Path, gpus: list[str]) -> str:
    """Lock and return a GPU that no other worker of this host has. If all are taken, return one to share."""
    for gpu in gpus:
        with ExitStack() as attempt:
            if attempt.enter_context(locked_if_free(root / ".locks" / f"gpu-{socket.gethostname()}-{gpu}")):
                _gpu_lock.push(attempt.pop_all())
                return gpu
    return gpus[os.getpid() % len(gpus)]


class _WorkerSetup(WorkerPlugin):
    """Configures each worker, including those that join or restart later."""

    name = "recmill"

    def __init__(self, root: Path) -> None:
        self._root = root

    def setup(self, worker: Worker) -> None:
        os.environ.update(NO_TELEMETRY)
        bypass_proxy_for_loopback()
        log.setLevel(logging.INFO)
        log.propagate = False
        if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
            # Dask sets that so low that each tensor is mapped afresh, which slows training on a CPU severalfold.
            for option, size in _MALLOC_THRESHOLDS.items():
                ctypes.CDLL(None).mallopt(option, size)
        if len(gpus := _visible_gpus()) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = claim_gpu(self._root, gpus)


def _visible_gpus() -> list[str]:
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return named.replace(",", " ").split()
    # Asking torch would cost seconds in every worker.
    return [str(number) for number, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def _local_cluster() -> LocalCluster:
    workers = len(_visible_gpus()) or LOCAL_CPU_WORKERS
    # Unlike os.cpu_count, Dask's counts only the cores that affinity and a container's quota allow.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cpu_count() // workers))
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        # Dask would restart a worker for memory that is torch's, and that it cannot spill.
        memory_limit=0,
        env=dict.fromkeys(
            ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], threads
        ),
        silence_logs=logging.CRITICAL,
    )


def _check_workers(client: Client, root: Path) -> None:
    own_version, api = version("recmill"), get_current_settings().api.url or ""

    # A closure travels as code, so that it also runs on a worker that lacks recmill.
    def find_problem(token: str) -> str | None:
        import socket
        from importlib.metadata import distributions
        from pathlib import Path
        from urllib.parse import urlsplit

        if own_version not in [found.version for found in distributions(name="recmill")]:
            return f"does not have recmill {own_version}.\nInstall it there."
        if not Path(token).exists():
            return f"does not see {Path(token).parent}.\nGive a --data-dir that every worker has at the same path."
        server = urlsplit(api)
        if server.hostname in ("127.0.0.1", "localhost") and socket.gethostname() != host:
            return "cannot reach a Prefect server on this host's loopback.\nSet PREFECT_API_URL to one that it can."
        return None

    host = socket.gethostname()
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=root, prefix=".seen-") as token:
        for worker, found in client.run(find_problem, token.name).items():
            if found:
                raise RecmillError(f"The Dask worker at {worker} {found}")
