"""Writes that a crash leaves either whole or absent."""

import os
import uuid
from pathlib import Path


def publish(finished: Path, target: Path) -> None:
    """Flush a file or folder to disk, then give it its final name."""
    for path in [*finished.rglob("*"), finished]:
        _sync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    finished.replace(target)
    _sync(target.parent)


def write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8")
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
