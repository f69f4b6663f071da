"""Recognise a write that failed because a file reached the largest size that the process or file system allows."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.errors import RecmillError


class FileTooLargeError(RecmillError, OSError):
    """Reports the file that could not grow. It is an OSError too, so a write that is optional stays optional."""


@contextmanager
def explaining_size_limit(*written: Path, shown: Path | None = None) -> Iterator[None]:
    """Raise FileTooLargeError in place of whatever a library raises when a file reaches the limit.

    Args:
        written: The files, and the folders of the files, that the block writes.
        shown: The name that the first of them is going to have, if it is temporary.
    """
    try:
        yield
    except FileTooLargeError:
        raise
    except Exception as error:
        raise_if_size_limit(error, *written, shown=shown)
        raise


def raise_if_size_limit(error: Exception, *written: Path, shown: Path | None = None) -> None:
    """Raise FileTooLargeError if the limit caused `error`. The other arguments are as in `explaining_size_limit`."""
    limit, sizes = process_size_limit(), _file_sizes(written)
    # numpy, torch and SQLite drop the system's error code, but leave a file of exactly the limit's size.
    file = next((path for path, size in sizes.items() if size == limit), None)
    if not (file or _mentions_efbig(error)):
        return
    if not (file or limit):
        file = max(sizes, key=sizes.__getitem__, default=None)
    path = file or written[0]
    # pyarrow removes the file that it could not finish.
    prefix = "A file in " if path.is_dir() else ""
    if shown and path.is_relative_to(written[0]):
        path = shown / path.relative_to(written[0])
    if limit is None:
        raise FileTooLargeError(
            f"{prefix}{path} cannot be written: its file system does not allow a file that large.\n"
            "Choose a folder on another file system. FAT32, for one, stops at 4 GB."
        ) from None
    raise FileTooLargeError(
        f"{prefix}{path} cannot be written: this process may not write a file of more than {limit:,} bytes.\n"
        "Raise the limit with ulimit -f, or with LimitFSIZE under systemd, and run again."
    ) from None


def process_size_limit() -> int | None:
    """Return the largest file that this process may write, in bytes, or None if there is no limit."""
    if sys.platform == "win32":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    return None if limit == resource.RLIM_INFINITY else limit


def _file_sizes(paths: tuple[Path, ...]) -> dict[Path, int]:
    sizes: dict[Path, int] = {}
    for path in paths:
        # Another run may be removing files from a folder that both write to.
        with suppress(OSError):
            sizes |= {file: file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()}
    return sizes


def _mentions_efbig(error: BaseException | None) -> bool:
    """Search the error and its causes. polars keeps only the system's text, and a reader may blame its input."""
    while error:
        if getattr(error, "errno", None) == errno.EFBIG or os.strerror(errno.EFBIG) in str(error):
            return True
        error = error.__context__
    return False
