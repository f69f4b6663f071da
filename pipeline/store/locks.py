"""Locks between the processes and threads that share a data directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.progress import log


@contextmanager
def locked(lock_file: Path, work: str) -> Iterator[None]:
    """Hold the lock. The operating system releases it if the process dies."""
    from filelock import FileLock, Timeout

    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("%s: waiting for another run that is at it", work)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
