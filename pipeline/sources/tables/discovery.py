"""Find the files of each table in a zip or folder, by their names alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pipeline.errors import RecmillError
from pipeline.sources.catalog import CUSTOM, INTERACTION_ROWS, ITEM_ROWS, RELEASES, TAG_ROWS, USER_ROWS, Layout
from pipeline.sources.tables.archive import TABLE_SUFFIXES, Archive, unpacked_name
from pipeline.store.hashing import FileHashes, hash_value

# Keeps a --source that names a whole disk by mistake from being searched to the end.
FOLDER_DEPTH = 4
# The names that a user's own tables may have. The first one that is present is used.
CUSTOM_TABLE_NAMES = {
    INTERACTION_ROWS: ("interactions", "ratings"),
    USER_ROWS: ("users",),
    ITEM_ROWS: ("items", "movies"),
    TAG_ROWS: ("tags",),
}


@dataclass(frozen=True)
class SourceFiles:
    """Lists the files that make up a source.

    Attributes:
        archive: The zip, folder or single file.
        layout: The layout that the files match.
        members: The archive members that hold the parts of each table that is present.
        unused: The files beside a user's own tables that look like tables, but have none of the known names.
    """

    archive: Archive
    layout: Layout
    members: Mapping[str, list[str]]
    unused: Sequence[str] = ()

    def describe(self, table: str) -> str:
        """Return the path of the table's first part, for messages."""
        return self.archive.describe(self.members[table][0])


@dataclass(frozen=True)
class SourceFolder:
    """Implements RawInput for a folder of tables."""

    path: Path
    release: str

    def fingerprint(self, hashes: FileHashes) -> str:
        """Hash the tables' files. The folder is listed each time, so a part that arrives during a run is noticed."""
        members = find_files(self.path, self.release).members
        return hash_value({part: hashes.of(self.path / part) for parts in members.values() for part in parts})

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the folder's path."""
        return self.path


def find_files(path: Path, release: str) -> SourceFiles:
    """Find a source's tables, and check that they are within the size limit.

    Args:
        path: A zip, a folder or a single table.
        release: A key of `catalog.RELEASES`, which says what files to look for.
    """
    archive, layouts = Archive(path), RELEASES[release].layouts
    found = _find_custom_tables(archive, layouts[0]) if release == CUSTOM else _find_release(archive, layouts)
    archive.check_size([part for parts in found.members.values() for part in parts])
    return found


def _find_release(archive: Archive, layouts: tuple[Layout, ...]) -> SourceFiles:
    """Find the shallowest folder that has all the required files of one of the layouts."""
    missing = list(layouts[0].required.values())
    for depth in range(FOLDER_DEPTH):
        folders: dict[PurePosixPath, dict[str, str]] = {}
        for member in archive.files(depth):
            # Sorted, so a file comes before the .tar.gz that it was unpacked from.
            folders.setdefault(PurePosixPath(member).parent, {}).setdefault(unpacked_name(member), member)
        complete: dict[PurePosixPath, SourceFiles] = {}
        for folder, files in folders.items():
            for layout in layouts:
                names = {**layout.required, **layout.optional}
                members = {table: [files[name.lower()]] for table, name in names.items() if name.lower() in files}
                absent = [name for table, name in layout.required.items() if table not in members]
                missing = min(missing, absent, key=len)
                if not absent:
                    complete.setdefault(folder, SourceFiles(archive, layout, members))
        if complete:
            return complete[_single_folder(archive, list(complete))]
    wanted = ", or with ".join(", ".join(layout.required.values()) for layout in layouts)
    raise RecmillError(
        f"{archive.path} has no {' or '.join(missing)}, so it is not the release that this recipe reads.\n"
        f"Give --source a zip or folder with {wanted}, or choose the recipe that fits."
    )


def _single_folder(archive: Archive, folders: list[PurePosixPath]) -> PurePosixPath:
    if len(folders) > 1:
        raise RecmillError(
            f"{archive.path} holds more than one release: {', '.join(map(str, folders))}.\nGive --source just one."
        )
    return folders[0]


def _find_custom_tables(archive: Archive, layout: Layout) -> SourceFiles:
    """Find the shallowest folder that has a table of interactions, and the other tables beside it."""
    if archive.is_single_table:
        return SourceFiles(archive, layout, {INTERACTION_ROWS: archive.files(0)})
    names = CUSTOM_TABLE_NAMES[INTERACTION_ROWS]
    for depth in range(FOLDER_DEPTH):
        roots = set()
        for path in map(PurePosixPath, archive.files(depth)):
            # The innermost match wins, since a folder called ratings may hold all the tables, not the parts of one.
            if matches := [entry for entry in (path, *path.parents) if _stem(entry) in names]:
                roots.add(matches[0].parent)
        if roots:
            root = _single_folder(archive, sorted(roots))
            tables = _tables_in(archive, root)
            others = [file for file in archive.files(0, str(root)) if [file] not in tables.values()]
            unused = [file for file in others if unpacked_name(file).endswith(TABLE_SUFFIXES)]
            return SourceFiles(archive, layout, tables, unused)
    raise RecmillError(
        f"{archive.path} has no table called interactions.\n"
        "Name the file interactions.csv, .tsv or .parquet, or put its parts into a folder called interactions."
    )


def _tables_in(archive: Archive, root: PurePosixPath) -> dict[str, list[str]]:
    """Return the parts of each table in the folder `root`."""
    entries, files = archive.entries(str(root)), archive.files(0, str(root))

    def parts_of(entry: str) -> list[str]:
        below = (part for depth in range(FOLDER_DEPTH) for part in archive.files(depth, entry))
        return [entry] if entry in files else sorted(below)

    tables = {}
    for table, names in CUSTOM_TABLE_NAMES.items():
        for name in names:
            candidates = {entry: parts_of(entry) for entry in entries if _stem(PurePosixPath(entry)) == name}
            if any(candidates.values()):
                tables[table] = _single_readable_table(archive, candidates)
                break
    return tables


def _single_readable_table(archive: Archive, candidates: Mapping[str, list[str]]) -> list[str]:
    """Return the parts of the one candidate that can be read, ignoring a spreadsheet or backup beside it."""
    readable = [entry for entry, parts in candidates.items() if parts and all(map(_is_readable, parts))]
    if len(readable) > 1:
        raise RecmillError(f"{archive.path} has both {readable[0]} and {readable[1]}.\nKeep one of them.")
    if not readable:
        unreadable = next(part for parts in candidates.values() for part in parts if not _is_readable(part))
        raise RecmillError(
            f"{archive.describe(unreadable)} is not CSV, TSV or Parquet.\nSave it as one of these, or move it away."
        )
    return candidates[readable[0]]


def _is_readable(member: str) -> bool:
    # Spark and Hive write text parts without a suffix.
    return PurePosixPath(unpacked_name(member)).suffix in ("", *TABLE_SUFFIXES)


def _stem(entry: PurePosixPath) -> str:
    return PurePosixPath(unpacked_name(entry.name)).stem
