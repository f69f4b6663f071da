"""The bridge that makes the models' progress look like the pipeline's."""

from contextlib import AbstractContextManager

from pipeline.progress import Progress
from recmodels.progress import reporting_progress


def showing_progress() -> AbstractContextManager[None]:
    """Report the progress of recmodels inside the block through the pipeline's Progress."""
    return reporting_progress(lambda label, total, unit: Progress(label, total, unit).advance)
