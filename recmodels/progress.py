"""Progress of long work, told as pipeline.progress tells it."""

import logging
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

log = logging.getLogger("recmill")
bars = logging.getLogger("recmill-bars")

SECONDS_BETWEEN_LINES = 10.0

Part = TypeVar("Part")


def track(parts: Sequence[Part], label: str) -> Iterator[Part]:
    last_line = time.monotonic()
    for done, part in enumerate(parts):
        if not bars.handlers and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info("%s: %d%%", label, 100 * done // len(parts))
        yield part
        if bars.handlers:
            bars.debug("%s: %d of %d", label, done + 1, len(parts))
