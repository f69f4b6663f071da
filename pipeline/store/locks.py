"""Lock files between the processes and threads that share a data directory."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from pipeline.progress import log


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
