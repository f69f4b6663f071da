"""Progress of long work: plain lines for a log, and records from which a terminal draws a bar."""

import logging
import time

log = logging.getLogger("recmill")
# Its records have the arguments label, done and total. The last of a piece of work has done == total.
progress_log = logging.getLogger("recmill-bars")

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self._label, self._total, self._unit, self._done = label, total, unit, done
        self._last_line = time.monotonic()

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._total and progress_log.handlers:
            progress_log.debug("%s: %d of %d", self._label, self._done, self._total)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            of_total = f" of {self._total:,} ({self._done / self._total:.0%})" if self._total else ""
            log.info("%s: %s%s %s", self._label, f"{self._done:,}", of_total, self._unit)
