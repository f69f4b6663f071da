"""A release's files by name, from a zip or a folder, however deep it keeps them."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from pipeline.errors import RecmillError
from pipeline.sources.catalog import Release

# Keeps a --source that names a whole disk by mistake from being searched to the end.
FOLDER_DEPTH = 3


class Archive:
    def __init__(self, path: Path, release: Release) -> None:
        """Check the structure, without reading any file."""
        self.path = path
        if not path.exists():
            raise RecmillError(
                f"{path} does not exist.\nGive --source the dataset's zip or folder, or leave it out to download."
            )
        self.members = _choose_members(path, self._list(release), release)

    def __contains__(self, name: str) -> bool:
        return name in self.members

    def describe(self, name: str) -> str:
        return str(self.path / self.members[name])

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        if self.path.is_dir():
            with (self.path / self.members[name]).open("rb") as stream:
                yield stream
            return
        with self._zip() as archive, ExitStack() as stack:
            try:
                member = stack.enter_context(archive.open(self.members[name]))
            except (RuntimeError, NotImplementedError):
                raise RecmillError(
                    f"{self.path} has a password or an unusual compression.\nUnpack it and give --source the folder."
                ) from None
            yield member

    def _list(self, release: Release) -> list[str]:
        if not self.path.is_dir():
            with self._zip() as archive:
                return archive.namelist()
        names: list[str] = []
        for depth in range(FOLDER_DEPTH):
            level = self.path.glob("*/" * depth + "*")
            names += [file.relative_to(self.path).as_posix() for file in level if file.is_file()]
            if any(PurePosixPath(name).name.lower() in release.required for name in names):
                break
        return names

    @contextmanager
    def _zip(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise RecmillError(
                f"{self.path} is truncated, damaged or not a zip archive ({error}).\n"
                "Download it again, or give --source the unpacked folder."
            ) from None


def _choose_members(path: Path, names: list[str], release: Release) -> dict[str, str]:
    folders: dict[PurePosixPath, dict[str, str]] = {}
    for name in sorted(names):
        member = PurePosixPath(name)
        if member.name.lower() in (*release.required, *release.optional):
            folders.setdefault(member.parent, {})[member.name.lower()] = name
    complete = [folder for folder, files in folders.items() if files.keys() >= set(release.required)]
    if len(complete) > 1:
        raise RecmillError(
            f"{path} holds more than one release: {', '.join(map(str, complete))}.\nGive --source just one."
        )
    if not complete:
        fullest = max(folders.values(), key=len, default={})
        missing = [name for name in release.required if name not in fullest]
        raise RecmillError(
            f"{path} has no {' or '.join(missing)}, so it is not the release that this recipe reads.\n"
            f"Give --source a zip or folder with {', '.join(release.required)}, or choose the recipe that fits."
        )
    return folders[complete[0]]
