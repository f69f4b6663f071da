"""Mirror the S3 objects of a source's tables, fetching only those that are new or have changed."""

import fnmatch
import re
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.sources.addresses import S3, is_s3
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS
from pipeline.sources.snapshots.snapshot import Snapshot, list_names
from pipeline.sources.tables.archive import is_hidden
from pipeline.sources.tables.suffixes import stem_of
from pipeline.sources.tables.table_names import tables_by_name
from pipeline.store.atomic import atomic_replace
from pipeline.store.hashing import FileHashes, hash_file
from pipeline.store.remote import CHUNK_BYTES, open_file_system

# A request spends most of its time waiting.
PARALLEL_REQUESTS = 16
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class _Objects:
    """Lists the objects of the table `name`. Their paths begin with the bucket, and their copies' with `root` cut."""

    files: fs.FileSystem
    name: str
    root: PurePosixPath
    paths: list[str]


def update(snapshot: Snapshot, hashes: FileHashes) -> bool:
    """Make the snapshot's files the same as the objects, and return whether any was fetched or removed."""
    try:
        return _mirror(snapshot, _list_tables(snapshot), hashes)
    except (pa.ArrowException, OSError) as error:
        # Only an error of the local disk names a file.
        if isinstance(error, OSError) and error.filename:
            raise
        raise RecmillError(
            f"{snapshot.name}: {error}\nCheck the address and the AWS_* variables. "
            "For a server other than Amazon's, set AWS_ENDPOINT_URL."
        ) from None


def _list_tables(snapshot: Snapshot) -> dict[str, _Objects]:
    """Find the objects of each table that is present."""
    source = str(snapshot.origin).removeprefix(S3).rstrip("/")
    patterns = {table: text.removeprefix(S3) for table, text in snapshot.tables.items() if text and is_s3(text)}
    buckets = {pattern.partition("/")[0] for pattern in (source, *patterns.values()) if pattern}
    file_systems = {bucket: open_file_system(S3 + bucket)[0] for bucket in buckets}
    if source:
        patterns |= _patterns_in(file_systems[source.partition("/")[0]], source, snapshot)
    tables = {table: _list(file_systems[pattern.partition("/")[0]], pattern) for table, pattern in patterns.items()}
    if INTERACTION_ROWS in tables:
        # The folder or glob of the interactions may cover the held-out files too.
        others = {path for table in HELD_OUT_ROWS if table in tables for path in tables[table].paths}
        tables[INTERACTION_ROWS].paths[:] = [path for path in tables[INTERACTION_ROWS].paths if path not in others]
    for table, objects in tables.items():
        if not objects.paths:
            raise RecmillError(
                f"{S3}{patterns[table]} matches no object.\nGive the file, folder or glob of the {table}."
            )
        if zipped := next((path for path in objects.paths if path.lower().endswith(".zip")), None):
            raise RecmillError(f"{S3}{zipped} is a zip, which is not read from S3.\nUnpack it there, or download it.")
    return tables


def _patterns_in(files: fs.FileSystem, source: str, snapshot: Snapshot) -> dict[str, str]:
    """Return where the tables lie that are given relative to the source, or that are found in it by their names."""
    is_folder = not _WILDCARD.search(source) and files.get_file_info(source).type == fs.FileType.Directory
    folder = source if is_folder else str(_fixed_folder(source))
    patterns = {table: f"{folder}/{text}" for table, text in snapshot.tables.items() if text and not is_s3(text)}
    found = _find_by_name(files, source, snapshot) if is_folder else {INTERACTION_ROWS: source}
    return patterns | {table: path for table, path in found.items() if table in snapshot.unnamed}


def _find_by_name(files: fs.FileSystem, folder: str, snapshot: Snapshot) -> dict[str, str]:
    """Find the tables of a folder, which may also hold nothing but the parts of the interactions."""
    entries = sorted(entry.base_name for entry in files.get_file_info(fs.FileSelector(folder)))
    entries = [name for name in entries if not _is_ignored(name) and name not in snapshot.tables.values()]
    stems = [stem_of(name) for name in entries]
    found = {} if any("=" in name for name in entries) else tables_by_name(stems)
    # Parts are numbered or dated, as part-0.parquet and date=2024-01-01 are.
    if found.keys() <= {INTERACTION_ROWS} and all(re.search(r"[=\d]", stem) for stem in stems):
        return {INTERACTION_ROWS: folder}
    if INTERACTION_ROWS in snapshot.unnamed and INTERACTION_ROWS not in found:
        raise RecmillError(
            f"{S3}{folder} has no table called interactions. It has {list_names(entries)}.\n"
            "Say which it is with --set source.interactions=NAME, which may be a glob."
        )
    chosen = {table: entries[stems.index(stem)] for table, stem in found.items()}
    if INTERACTION_ROWS in snapshot.unnamed and (unused := [name for name in entries if name not in chosen.values()]):
        log.warning("%s%s: these are not used, because no table has such a name: %s", S3, folder, list_names(unused))
    return {table: f"{folder}/{name}" for table, name in chosen.items()}


def _is_ignored(path: str) -> bool:
    # Hadoop marks each folder with an empty object.
    return is_hidden(path) or path.endswith("_$folder$")


def _fixed_folder(pattern: str) -> PurePosixPath:
    """Return the deepest folder that holds all that a glob or a file's name can select."""
    return PurePosixPath(*takewhile(lambda part: not _WILDCARD.search(part), PurePosixPath(pattern).parent.parts))


def _list(files: fs.FileSystem, pattern: str) -> _Objects:
    """List the objects that a file's name, a folder's name or a glob selects, except hidden ones such as _SUCCESS."""
    path = PurePosixPath(pattern)
    is_glob = bool(_WILDCARD.search(pattern))
    is_file = not is_glob and files.get_file_info(str(path)).is_file
    folder = _fixed_folder(pattern) if is_glob or is_file else path
    # The names of partitions are columns, so they stay in the local paths.
    root = PurePosixPath(*takewhile(lambda part: "=" not in part, folder.parts))
    if is_file:
        return _Objects(files, stem_of(path.name), root, [str(path)])
    entries = files.get_file_info(fs.FileSelector(str(folder), recursive=True, allow_not_found=True))
    below = {entry.path: PurePosixPath(entry.path).relative_to(folder) for entry in entries if entry.is_file}
    wanted = path.relative_to(folder).parts
    paths = [name for name, rest in below.items() if _matches(rest.parts, wanted) and not _is_ignored(str(rest))]
    return _Objects(files, stem_of(path.name), root, sorted(paths))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Return whether a glob selects a path, or a folder above it."""
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return (parts[0] == pattern[0] or fnmatch.fnmatchcase(parts[0], pattern[0])) and _matches(parts[1:], pattern[1:])


def _mirror(snapshot: Snapshot, tables: Mapping[str, _Objects], hashes: FileHashes) -> bool:
    folder, origin = snapshot.folder, snapshot.name
    wanted = {
        f"{table}/{PurePosixPath(path).relative_to(objects.root)}": (objects.files, path)
        for table, objects in tables.items()
        for path in objects.paths
    }
    # This holds the ETag and the SHA-256 of each local file.
    copies: dict[str, list[str]] = {
        member: copy for member, copy in folder.record.get("copies", {}).items() if member in wanted
    }

    guessed = snapshot.guessed({table: objects.name for table, objects in tables.items()})

    def is_current(member: str) -> bool:
        if member not in copies or not (folder.path / member).is_file():
            return False
        return copies[member] == [_etag(*wanted[member]), hashes.of(folder.path / member)]

    def fetch(member: str) -> None:
        copies[member] = _download(*wanted[member], folder.path / member)
        progress.advance(1)

    def write_record(is_complete: bool) -> None:
        names = {table: f"{S3}{objects.root}" for table, objects in tables.items()}
        folder.write_record(origin=origin, is_complete=is_complete, names=names, guessed=guessed, copies=copies)

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        missing = [member for member, current in zip(wanted, pool.map(is_current, wanted), strict=True) if not current]
    local = [path for table in snapshot.tables for path in (folder.path / table).rglob("*")]
    gone = [path for path in local if path.is_file() and path.relative_to(folder.path).as_posix() not in wanted]
    if snapshot.exists and not (missing or gone):
        return False

    log.info("%s: fetching %d of %d objects", origin, len(missing), len(wanted))
    write_record(is_complete=False)
    for path in gone:
        path.unlink()
    _remove_empty_folders(folder.path)
    progress = Progress(origin, len(missing), "objects")
    try:
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            list(pool.map(fetch, missing))
    except BaseException:
        # The next run need not fetch again what has arrived.
        write_record(is_complete=False)
        raise
    write_record(is_complete=True)
    return True


def _etag(files: fs.FileSystem, path: str) -> str:
    # A listing's size and time would miss an object that was rewritten within the second.
    with files.open_input_file(path) as stream:
        return str(stream.metadata()["ETag"].decode())


def _download(files: fs.FileSystem, path: str, target: Path) -> list[str]:
    """Copy an object, and return its ETag and SHA-256."""
    etag = _etag(files, path)
    with atomic_replace(target) as draft:
        with files.open_input_stream(path, compression=None) as source, draft.open("wb") as output:
            shutil.copyfileobj(source, output, CHUNK_BYTES)
        if _etag(files, path) != etag:
            raise RecmillError(f"{S3}{path} changed while it was being read.\nRun again once it is complete.")
        return [etag, hash_file(draft)]


def _remove_empty_folders(top: Path) -> None:
    for folder in sorted(top.glob("*/**/"), reverse=True):
        with suppress(OSError):
            folder.rmdir()
