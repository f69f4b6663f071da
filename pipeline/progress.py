"""Progress of long work, as plain log lines that suit a terminal and a scheduler's log alike."""

import logging
import time

log = logging.getLogger("recmill")

SECONDS_BETWEEN_LINES = 5.0


class Progress:
    def __init__(self, label: str, total: int | None, unit: str, done: int = 0) -> None:
        self._label, self._total, self._unit, self._done = label, total, unit, done
        self._last_line = time.monotonic()

    def advance(self, amount: int) -> None:
        self._done += amount
        if time.monotonic() - self._last_line < SECONDS_BETWEEN_LINES:
            return
        self._last_line = time.monotonic()
        of_total = f" of {self._total:,} ({self._done / self._total:.0%})" if self._total else ""
        log.info("%s: %s%s %s", self._label, f"{self._done:,}", of_total, self._unit)
