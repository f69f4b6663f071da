"""Writes that a crash leaves either whole or absent."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def publish(finished: Path, target: Path) -> None:
    """Flush a file or folder to disk, then give it its final name."""
    for path in [*finished.rglob("*"), finished]:
        _sync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(target)
    _sync(target.parent)


@contextmanager
def atomic_replace(target: Path) -> Iterator[Path]:
    """A name for a file or folder, which takes the place of `target` if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        yield draft
        publish(draft, target)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def write_atomically(path: Path, text: str) -> None:
    with atomic_replace(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
