"""Report the progress of long tasks, as log lines or as records from which a terminal draws a bar."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("recmill")
# Each record has the arguments (label, done, total). In a task's last record, done equals total.
progress_log = logging.getLogger("recmill-bars")

SECONDS_BETWEEN_LINES = 5.0
# The pauses between the lines of a silent step grow from the first of these to the second.
FIRST_SILENCE_SECONDS, LONGEST_SILENCE_SECONDS = 6.0, 60.0
_STILL_WORKING = "Still working, %.0f s after the start"


class Progress:
    """Tracks the progress of one task.

    Args:
        label: The task's name.
        total: The amount of work, or None if it is unknown. A bar needs a total.
        unit: What the amounts count, such as "bytes".
        done: The amount that is already done, for a task that resumes.
    """

    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self._label, self._total, self._unit, self._done = label, total, unit, done
        self._last_logged = time.monotonic()

    def advance(self, amount: int) -> None:
        """Add `amount` to the work done, and update the bar or else log a line every few seconds."""
        self._done += amount
        if self._total and progress_log.handlers:
            progress_log.debug("%s: %d of %d", self._label, self._done, self._total)
        elif time.monotonic() - self._last_logged >= SECONDS_BETWEEN_LINES:
            self._last_logged = time.monotonic()
            of_total = f" of {self._total:,} ({self._done / self._total:.0%})" if self._total else ""
            log.info("%s: %s%s %s", self._label, f"{self._done:,}", of_total, self._unit)


@contextmanager
def reporting_silent_steps() -> Iterator[None]:
    """Log a line whenever the block has been silent for a while, since a sort or a solver cannot count its work."""
    started = last_report = time.monotonic()
    finished = threading.Event()

    def note_report(record: logging.LogRecord) -> bool:
        nonlocal last_report
        if record.msg is not _STILL_WORKING:
            last_report = time.monotonic()
        return True

    def watch() -> None:
        pause = FIRST_SILENCE_SECONDS
        while not finished.wait(pause):
            silence = time.monotonic() - last_report
            if silence >= FIRST_SILENCE_SECONDS:
                log.info(_STILL_WORKING, time.monotonic() - started)
            pause = min(max(silence, FIRST_SILENCE_SECONDS), LONGEST_SILENCE_SECONDS)

    watcher = threading.Thread(target=watch, daemon=True)
    for logger in (log, progress_log):
        logger.addFilter(note_report)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        for logger in (log, progress_log):
            logger.removeFilter(note_report)
