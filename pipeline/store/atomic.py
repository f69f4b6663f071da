"""Write files and folders atomically, so that a crash leaves each one either complete or absent."""

import errno
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.store.size_limit import explaining_size_limit

IS_WINDOWS = sys.platform == "win32"
# The wait before each further attempt at a rename on Windows.
RENAME_RETRY_SECONDS = (0.05, 0.2, 1.0, 3.0)


def publish(finished: Path, target: Path, flush: bool = True) -> None:
    """Flush a finished file or folder to disk, then rename it to `target`. A disposable file needs no `flush`."""
    if flush:
        for path in [*finished.rglob("*"), finished]:
            _fsync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    _rename(finished, target)
    if flush:
        _fsync(target.parent)


@contextmanager
def atomic_replace(target: Path, flush: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which replaces `target` unless the block raises."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with explaining_size_limit(temporary, shown=target):
            yield temporary
        publish(temporary, target, flush)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        elif temporary.exists():
            temporary.unlink()


def write_atomically(path: Path, text: str) -> None:
    """Replace the file's content with `text` in one step."""
    with atomic_replace(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _rename(source: Path, target: Path) -> None:
    if IS_WINDOWS:
        # Windows renames nothing onto a folder, even an empty one, or onto a file while a reader has it open.
        if source.is_dir() and target.is_dir():
            target.rmdir()
        for seconds in RENAME_RETRY_SECONDS:
            with suppress(PermissionError):
                source.replace(target)
                return
            time.sleep(seconds)
    source.replace(target)


def _fsync(path: Path) -> None:
    # Windows cannot open a folder, and flushes only a file that is open for writing.
    if IS_WINDOWS and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if IS_WINDOWS else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot flush a folder.
        if not (error.errno in (errno.EINVAL, errno.ENOTSUP) and path.is_dir()):
            raise
    finally:
        os.close(descriptor)
