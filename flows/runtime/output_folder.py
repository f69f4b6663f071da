"""Writing a folder that the user has named, without ever overwriting their files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flows.runtime.request import StrPath
from pipeline.errors import RecmillError
from pipeline.store.atomic import atomic_replace


def check_output_folder(out: StrPath) -> Path:
    """Return the absolute path of a folder that is new or empty, and refuse any other."""
    folder = Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RecmillError(f"{folder} exists and is not an empty folder.\nChoose another --out.")
    return folder


@contextmanager
def writing_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty temporary folder, which becomes `folder` if the block succeeds."""
    with atomic_replace(folder) as temporary:
        temporary.mkdir()
        yield temporary
