"""The log, and progress reports. This package draws nothing: it reports to the callback that its caller installs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

log = logging.getLogger("recmill")

# It receives a label, a total and a unit, and returns the function to call with each amount of finished work.
ProgressCallback = Callable[[str, int, str], Callable[[int], None]]
Step = TypeVar("Step")

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)


@contextmanager
def reporting_progress(callback: ProgressCallback) -> Iterator[None]:
    """Send the progress of all work inside the block to `callback`."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def start_progress(label: str, total: int, unit: str) -> Callable[[int], None]:
    """Start a report, and return the function to call with each amount of finished work."""
    callback = _callback.get()
    return callback(label, total, unit) if callback else lambda amount: None


def track(steps: Sequence[Step], label: str, unit: str = "steps") -> Iterator[Step]:
    """Yield each step, and report it once the caller has finished it."""
    advance = start_progress(label, len(steps), unit)
    for step in steps:
        yield step
        advance(1)
