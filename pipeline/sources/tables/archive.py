"""Open the files of a zip or a folder as streams, without unpacking anything to disk."""

import fnmatch
import gzip
import io
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, cast

from pipeline.errors import RecmillError
from pipeline.sources.tables import limits
from pipeline.sources.tables.suffixes import TABLE_SUFFIXES, suffix_of, unknown_format_error

# Keeps a --source that names a whole disk by mistake from being searched to the end.
FOLDER_DEPTH = 4
# A table's parts may lie deeper, as in year=/month=/day=/hour=/. This only ends a loop of symbolic links.
_PART_DEPTH = 16
_CORRUPTION_ERRORS = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


class Archive:
    """Gives uniform access to a zip, a folder or a single table.

    A member is a file's path relative to the archive. Any member may be gzipped, or be a .tar.gz of one file.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise RecmillError(f"{path} does not exist.\nGive --source the dataset's zip or folder.")
        self.path = path
        self.is_single_table = path.is_file() and suffix_of(path.name) in TABLE_SUFFIXES
        self._is_zip = path.is_file() and not self.is_single_table
        self._root = path.parent if self.is_single_table else path
        self._zipped_sizes: dict[str, int] = {}
        if self._is_zip:
            if not _looks_like_zip(path):
                raise unknown_format_error(str(path))
            with self._open_zip() as archive:
                self._zipped_sizes = {file.filename: file.file_size for file in archive.filelist if not file.is_dir()}

    def describe(self, member: str) -> str:
        """Return the member's full path, for messages."""
        return f"{self._root}/{member}"

    def files(self, depth: int, under: str = "") -> list[str]:
        """List the members that lie exactly `depth` folders below the folder `under`, except hidden ones."""
        if self.is_single_table:
            names = [self.path.name] if depth == 0 else []
        elif self._is_zip:
            level = len(PurePosixPath(under).parts) + depth + 1
            paths = {name: PurePosixPath(name) for name in self._zipped_sizes}
            names = [name for name, path in paths.items() if len(path.parts) == level and path.is_relative_to(under)]
        else:
            found = (self.path / under).glob("*/" * depth + "*")
            names = [file.relative_to(self.path).as_posix() for file in found if file.is_file()]
        return sorted(name for name in names if self.is_single_table or not is_hidden(name))

    def entries(self, under: str) -> list[str]:
        """List the files and folders directly in the folder `under`."""
        if not self._is_zip:
            return sorted(entry.relative_to(self.path).as_posix() for entry in (self.path / under).iterdir())
        return self._zipped_entries.get(PurePosixPath(under), [])

    @cached_property
    def _zipped_entries(self) -> dict[PurePosixPath, list[str]]:
        paths = {entry for path in map(PurePosixPath, self._zipped_sizes) for entry in (path, *path.parents)}
        entries: dict[PurePosixPath, list[str]] = {}
        for path in sorted((path for path in paths if path.name), key=str):
            entries.setdefault(path.parent, []).append(str(path))
        return entries

    def select(self, under: str, pattern: str) -> list[str]:
        """List the entry of the folder `under` that is named `pattern`, or else the visible ones that match it."""
        names = {entry: PurePosixPath(entry).name for entry in self.entries(under)}
        exact = [entry for entry, name in names.items() if name == pattern]
        return exact or [
            entry for entry, name in names.items() if fnmatch.fnmatchcase(name, pattern) and not is_hidden(name)
        ]

    def is_folder(self, entry: str) -> bool:
        """Return whether a name that `entries` gave is a folder."""
        return entry not in self._zipped_sizes if self._is_zip else (self.path / entry).is_dir()

    def wrapper_folders(self) -> list[str]:
        """List the top folder, and below it each folder that is all that its parent holds, as in most zips."""
        folders = ["."]
        while not self.is_single_table and len(folders) < FOLDER_DEPTH:
            entries = [entry for entry in self.entries(folders[-1]) if not is_hidden(entry)]
            if len(entries) != 1 or not self.is_folder(entries[0]):
                break
            folders.append(entries[0])
        return folders

    def glob(self, pattern: str, under: str) -> list[str]:
        """List the files that a file's name, a folder's name or a glob selects in the folder `under`, sorted.

        A hidden file is listed only if the pattern spells out its name.
        """
        found = [] if self.is_single_table else [under]
        for part in PurePosixPath(pattern).parts:
            folders = [entry for entry in found if self.is_folder(entry)]
            if part == "**":
                found = [entry for folder in folders for entry in self._walk(folder)]
            else:
                found = [entry for folder in folders for entry in self.select(folder, part)]
        return sorted({file for top in found for file in self.files_of(top)})

    def files_of(self, entry: str) -> list[str]:
        """List a file itself, or the visible files in and below a folder, sorted."""
        return sorted(found for found in self._walk(entry) if not self.is_folder(found))

    def _walk(self, top: str, depth: int = _PART_DEPTH) -> Iterator[str]:
        """Yield a file, or a folder and all that it holds down to `depth`, except what is hidden."""
        yield top
        if depth and self.is_folder(top):
            for entry in self.select(top, "*"):
                yield from self._walk(entry, depth - 1)

    def check_size(self, members: Collection[str]) -> None:
        """Raise if these members of a zip together unpack to more than the limit."""
        # The declared sizes can be trusted, because zipfile never reads past them.
        check_unpacked_size(str(self.path), sum(self._zipped_sizes.get(member, 0) for member in members))

    @contextmanager
    def open(self, member: str) -> Iterator[io.BufferedIOBase]:
        """Open a member as a stream of its decompressed bytes."""
        file_name = self.describe(member)
        with ExitStack() as stack:
            stream = self._open_raw(member, stack)
            is_gzipped = member.lower().endswith(".gz")
            try:
                if member.lower().endswith(".tar.gz"):
                    stream = _open_single_file(
                        stack.enter_context(tarfile.open(fileobj=stream, mode="r:gz")), file_name
                    )
                elif is_gzipped:
                    stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream)))
                    # A gzip file does not declare its size, but seeking to its end is far quicker than parsing it.
                    check_unpacked_size(file_name, stream.seek(limits.UNPACKED_BYTES + 1))
                    stream.seek(0)
                yield cast(io.BufferedIOBase, stream)
            except _CORRUPTION_ERRORS as error:
                if not is_gzipped:
                    raise
                raise RecmillError(
                    f"{file_name} is truncated or is not gzipped ({error}).\nGet a complete copy of the file."
                ) from None

    def _open_raw(self, member: str, stack: ExitStack) -> IO[bytes]:
        if not self._is_zip:
            return stack.enter_context((self._root / member).open("rb"))
        archive = stack.enter_context(self._open_zip())
        try:
            return stack.enter_context(archive.open(member))
        except (RuntimeError, NotImplementedError):
            raise RecmillError(
                f"{self.path} has a password or an unusual compression.\nUnpack it and give --source the folder."
            ) from None

    @contextmanager
    def _open_zip(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except _CORRUPTION_ERRORS as error:
            raise RecmillError(
                f"{self.path} is truncated, damaged or not a zip archive ({error}).\n"
                "Download it again, or give --source the unpacked folder."
            ) from None


@dataclass(frozen=True)
class Part:
    """Names one file of a table: a member of an archive, and in a workbook perhaps one of its sheets."""

    archive: Archive
    member: str
    sheet: str | None = None

    def __str__(self) -> str:
        return self.archive.describe(self.member) + (f"#{self.sheet}" if self.sheet else "")

    def open(self) -> AbstractContextManager[io.BufferedIOBase]:
        """Open the file as a stream of its decompressed bytes."""
        return self.archive.open(self.member)


def _looks_like_zip(path: Path) -> bool:
    with path.open("rb") as stream:
        return path.suffix.lower() == ".zip" or stream.read(4) == b"PK\3\4"


def is_hidden(member: str) -> bool:
    """Recognise system files such as __MACOSX/, ._ratings.csv, Spark's _SUCCESS or a spreadsheet's ~$ lock."""
    return any(part.startswith((".", "_", "~$")) for part in PurePosixPath(member).parts)


def _open_single_file(tar: tarfile.TarFile, file_name: str) -> IO[bytes]:
    files, size = [], 0
    for file in tar:
        size += file.size
        check_unpacked_size(file_name, size)
        if file.isfile() and not is_hidden(file.name):
            files.append(file)
    stream = tar.extractfile(files[0]) if len(files) == 1 else None
    if stream is None:
        raise RecmillError(f"{file_name} holds {len(files)} files, not one.\nUnpack it and give --source the folder.")
    return stream


def check_unpacked_size(file_name: str, size: int) -> None:
    """Raise if a file unpacks to `size` bytes, and that is more than the limit."""
    if size > limits.UNPACKED_BYTES:
        raise RecmillError(
            f"{file_name} unpacks to more than the limit of {limits.UNPACKED_BYTES / 2**30:g} GiB.\n"
            "If you trust it, unpack it yourself and give --source the folder."
        )
