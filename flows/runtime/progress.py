"""Reporting the models' progress like the pipeline's, and repeating the warnings that a result has recorded."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from pipeline.progress import Progress, log
from recmodels.progress import reporting_progress


def showing_progress() -> AbstractContextManager[None]:
    """Report the progress of recmodels inside the block through the pipeline's Progress."""
    return reporting_progress(lambda label, total, unit: Progress(label, total, unit).advance)


def log_warnings(warnings: Iterable[str]) -> None:
    """Log the warnings of a dataset or an evaluation, which hold as much when it comes from the store."""
    for warning in warnings:
        log.warning("%s", warning)
