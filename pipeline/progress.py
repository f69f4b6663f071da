"""Report the progress of long tasks, as log lines or as records from which a terminal draws a bar."""

import logging
import time

log = logging.getLogger("recmill")
# Each record has the arguments (label, done, total). In a task's last record, done equals total.
progress_log = logging.getLogger("recmill-bars")

SECONDS_BETWEEN_LINES = 5.0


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
