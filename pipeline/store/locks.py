"""Lock files between the processes and threads that share a data directory."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from pipeline.progress import log

# This folder has a locked file for each running job, and one that is locked to add such a file.
_JOBS, _ENTRY = ".locks/jobs", "entry"


@contextmanager
def locked(lock_file: Path, description: str) -> Iterator[None]:
    """Wait for the lock and hold it. The operating system releases it if the process dies.

    Args:
        lock_file: The file to lock.
        description: What the lock protects, for the line that is logged if it has to be waited for.
    """
    from filelock import FileLock

    with locked_if_free(lock_file) as is_held:
        if not is_held:
            log.info("%s: waiting for another run that is working on it", description)
        with nullcontext() if is_held else FileLock(lock_file):
            yield


@contextmanager
def locked_if_free(lock_file: Path) -> Iterator[bool]:
    """Take the lock without waiting, and yield whether that succeeded."""
    from filelock import FileLock, Timeout

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    with suppress(Timeout):
        lock.acquire(blocking=False)
    try:
        yield lock.is_locked
    finally:
        lock.release()


@contextmanager
def running_job(root: Path) -> Iterator[None]:
    """Keep `without_jobs` out of a store while a job uses it. Any number of jobs can hold this at once."""
    from filelock import FileLock

    own_file = root / _JOBS / f"job-{uuid.uuid4().hex}"
    with ExitStack() as stack:
        # Someone who may only read the store still gets what it holds.
        with suppress(OSError), locked(root / _JOBS / _ENTRY, "the store"):
            stack.callback(_delete_if_possible, own_file)
            stack.enter_context(FileLock(own_file))
        yield


@contextmanager
def without_jobs(root: Path) -> Iterator[None]:
    """Wait until no job is running in a store, and make new ones wait until the block ends."""
    while True:
        with locked(root / _JOBS / _ENTRY, "the store"):
            if not (running := [file for file in (root / _JOBS).glob("job-*") if not _has_ended(file)]):
                yield
                return
        # The entry is open meanwhile, because a running job may have to pass it again, as when it starts its flow.
        with locked(running[0], "the store"):
            pass


def _has_ended(job_file: Path) -> bool:
    with locked_if_free(job_file) as is_free:
        pass
    if is_free:
        _delete_if_possible(job_file)
    return is_free


def _delete_if_possible(file: Path) -> None:
    with suppress(OSError):
        file.unlink()
