"""Write files and folders atomically, so that a crash leaves each one either complete or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def publish(finished: Path, target: Path) -> None:
    """Flush a finished file or folder to disk, then rename it to `target`."""
    for path in [*finished.rglob("*"), finished]:
        _fsync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(target)
    _fsync(target.parent)


@contextmanager
def atomic_replace(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, which replaces `target` unless the block raises."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}")
    try:
        yield temporary
        publish(temporary, target)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        elif temporary.exists():
            temporary.unlink()


def write_atomically(path: Path, text: str) -> None:
    """Replace the file's content with `text` in one step."""
    with atomic_replace(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
