"""The errors that a user can correct."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

_OUT_OF_MEMORY = re.compile(r"(?P<gpu>out of memory|_STATUS_ALLOC_FAILED)|DefaultCPUAllocator|bad_alloc")
_REQUESTED_SIZE = re.compile(r"to allocate ([\d.]+ (?:bytes|[KMGTPE]iB))")


class ModelError(Exception):
    """A mistake in a dataset folder, a model, its settings or the environment. The message gives the remedy."""


class DivergenceError(ModelError):
    """The loss became infinite or NaN."""


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    """Raise a failed allocation inside the block as a ModelError, whichever library and device it was on."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has an exception class for this only on accelerators, and this module must not import it.
        cause = _OUT_OF_MEMORY.search(str(error))
        if not (cause or isinstance(error, MemoryError)):
            raise
        is_on_gpu = bool(cause and cause["gpu"])
        size = _REQUESTED_SIZE.search(str(error))
        raise ModelError(
            f"{'The GPU' if is_on_gpu else 'This machine'} ran out of memory"
            f"{f' when {size[1]} more were needed' if size else ''}.\n"
            "Lower train.batch_size, train.dimension or bert.batch_tokens, "
            f"{'or use --device cpu' if is_on_gpu else 'keep fewer rows with the filter.* settings, or free memory'}."
        ) from None


def closest_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that a mistyped one most resembles, ignoring letter case, or None if none is near."""
    by_lower_case = {one.lower(): one for one in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[nearest[0]] if nearest else None


def check_format_version(folder: Path, version: int, newest_known: int) -> None:
    """Refuse a folder that a later release wrote in a newer format."""
    if version > newest_known:
        raise ModelError(
            f"{folder} has format version {version}, and this recmill reads up to {newest_known}.\nUpgrade recmill."
        )
