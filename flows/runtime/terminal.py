"""The log on standard error: plain lines, and on a terminal a bar for long work."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from flows.report.markup import escape_control_characters
from pipeline.progress import log, progress_log

SECONDS_BETWEEN_FRAMES = 0.1
_CLEAR_LINE = "\r\x1b[K"


def escape_lines(text: str) -> str:
    """Spell out the control characters of a text, except its line breaks."""
    return "\n".join(map(escape_control_characters, text.split("\n")))


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show the log and all progress on standard error inside the block."""
    handler = _StderrHandler()
    loggers = [log, progress_log] if sys.stderr.isatty() else [log]
    before = [(logger, logger.level, logger.propagate) for logger in loggers]
    for logger, level in zip(loggers, (logging.INFO, logging.DEBUG), strict=False):
        logger.addHandler(handler)
        logger.setLevel(level)
        logger.propagate = False
    try:
        yield
    finally:
        handler.clear()
        for logger, level, propagate in before:
            logger.removeHandler(handler)
            logger.setLevel(level)
            logger.propagate = propagate


class _StderrHandler(logging.Handler):
    """Prints log lines, and keeps a progress bar below them."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn_at: float | None = None
        self._warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != progress_log.name:
            self._print(record)
            return
        label, done, total = cast(tuple[str, int, int], record.args)
        if done >= total:
            self.clear()
        elif self._drawn_at is None or time.monotonic() - self._drawn_at >= SECONDS_BETWEEN_FRAMES:
            self._draw(label, done, total)

    def clear(self) -> None:
        """Erase the bar."""
        if self._drawn_at is not None:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
        self._drawn_at = None

    def _print(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno == logging.WARNING:
            # A job is planned again by its flow, and for each trial or cell, and would warn each time.
            if message in self._warnings:
                return
            self._warnings.add(message)
            message = f"Warning: {message}"
        self.clear()
        print(escape_lines(message), file=sys.stderr, flush=True)

    def _draw(self, label: str, done: int, total: int) -> None:
        from rich.console import Console
        from rich.progress_bar import ProgressBar

        console = Console(stderr=True)
        with console.capture() as bar:
            console.print(ProgressBar(total, done, width=30), end="")
        line = f"{escape_control_characters(label)[:36]} {done / total:4.0%} {bar.get()}"
        print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)
        self._drawn_at = time.monotonic()
