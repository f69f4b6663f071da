"""Which files of an archive are which table, however deep it keeps them. No file is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pipeline.errors import RecmillError
from pipeline.sources.catalog import CUSTOM, INTERACTION_ROWS, ITEM_ROWS, RELEASES, TAG_ROWS, USER_ROWS, Layout
from pipeline.sources.tables.archive import TABLE_SUFFIXES, Archive, plain_name
from pipeline.store.hashing import FileHashes, hash_value

# Keeps a --source that names a whole disk by mistake from being searched to the end.
FOLDER_DEPTH = 4
# What the user's own tables may be called. The first name that is there counts.
OWN_TABLE_NAMES = {
    INTERACTION_ROWS: ("interactions", "ratings"),
    USER_ROWS: ("users",),
    ITEM_ROWS: ("items", "movies"),
    TAG_ROWS: ("tags",),
}


@dataclass(frozen=True)
class SourceFiles:
    archive: Archive
    layout: Layout
    # The parts of each table that is there.
    members: Mapping[str, list[str]]
    # Files beside the user's own tables that look like tables too.
    passed_over: Sequence[str] = ()

    def describe(self, table: str) -> str:
        return self.archive.describe(self.members[table][0])


@dataclass(frozen=True)
class SourceFolder:
    """A raw input. It is listed anew for each fingerprint, so a part that arrives during a run is noticed."""

    path: Path
    release: str

    def fingerprint(self, hashes: FileHashes) -> str:
        members = find_files(self.path, self.release).members
        return hash_value({part: hashes.of(self.path / part) for parts in members.values() for part in parts})

    def fetch(self, hashes: FileHashes) -> Path:
        return self.path


def find_files(path: Path, release: str) -> SourceFiles:
    archive, layouts = Archive(path), RELEASES[release].layouts
    found = _own_tables(archive, layouts[0]) if release == CUSTOM else _release(archive, layouts)
    archive.check_size([part for parts in found.members.values() for part in parts])
    return found


def _release(archive: Archive, layouts: tuple[Layout, ...]) -> SourceFiles:
    missing = list(layouts[0].required.values())
    for depth in range(FOLDER_DEPTH):
        folders: dict[PurePosixPath, dict[str, str]] = {}
        for member in archive.files(depth):
            # Sorted, so a file comes before the .tar.gz that it was unpacked from.
            folders.setdefault(PurePosixPath(member).parent, {}).setdefault(plain_name(member), member)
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
            return complete[_only_folder(archive, list(complete))]
    wanted = ", or with ".join(", ".join(layout.required.values()) for layout in layouts)
    raise RecmillError(
        f"{archive.path} has no {' or '.join(missing)}, so it is not the release that this recipe reads.\n"
        f"Give --source a zip or folder with {wanted}, or choose the recipe that fits."
    )


def _only_folder(archive: Archive, folders: list[PurePosixPath]) -> PurePosixPath:
    if len(folders) > 1:
        raise RecmillError(
            f"{archive.path} holds more than one release: {', '.join(map(str, folders))}.\nGive --source just one."
        )
    return folders[0]


def _own_tables(archive: Archive, layout: Layout) -> SourceFiles:
    if archive.is_one_table:
        return SourceFiles(archive, layout, {INTERACTION_ROWS: archive.files(0)})
    names = OWN_TABLE_NAMES[INTERACTION_ROWS]
    for depth in range(FOLDER_DEPTH):
        # The innermost counts, since a folder called ratings may as well hold all the tables as the parts of one.
        roots = {
            next((entry.parent for entry in (path, *path.parents) if _stem(entry) in names), None)
            for path in map(PurePosixPath, archive.files(depth))
        }
        if folders := sorted(root for root in roots if root is not None):
            root = _only_folder(archive, folders)
            tables = _tables_in(archive, root)
            others = [file for file in archive.files(0, str(root)) if [file] not in tables.values()]
            return SourceFiles(archive, layout, tables, [f for f in others if plain_name(f).endswith(TABLE_SUFFIXES)])
    raise RecmillError(
        f"{archive.path} has no table called interactions.\n"
        "Name the file interactions.csv, .tsv or .parquet, or put its parts into a folder called interactions."
    )


def _tables_in(archive: Archive, root: PurePosixPath) -> dict[str, list[str]]:
    entries, files = archive.entries(str(root)), archive.files(0, str(root))

    def parts_of(entry: str) -> list[str]:
        below = (part for depth in range(FOLDER_DEPTH) for part in archive.files(depth, entry))
        return [entry] if entry in files else sorted(below)

    tables = {}
    for table, names in OWN_TABLE_NAMES.items():
        for name in names:
            named = {entry: parts_of(entry) for entry in entries if _stem(PurePosixPath(entry)) == name}
            if any(named.values()):
                tables[table] = _only_readable(archive, named)
                break
    return tables


def _only_readable(archive: Archive, named: Mapping[str, list[str]]) -> list[str]:
    """A spreadsheet or a backup may lie beside a table, but is not passed over if it is all there is."""
    readable = [entry for entry, parts in named.items() if parts and all(map(_is_readable, parts))]
    if len(readable) > 1:
        raise RecmillError(f"{archive.path} has both {readable[0]} and {readable[1]}.\nKeep one of them.")
    if not readable:
        unreadable = next(part for parts in named.values() for part in parts if not _is_readable(part))
        raise RecmillError(
            f"{archive.describe(unreadable)} is not CSV, TSV or Parquet.\nSave it as one of these, or move it away."
        )
    return named[readable[0]]


def _is_readable(member: str) -> bool:
    # Spark and Hive write text parts without a suffix.
    return PurePosixPath(plain_name(member)).suffix in ("", *TABLE_SUFFIXES)


def _stem(entry: PurePosixPath) -> str:
    return PurePosixPath(plain_name(entry.name)).stem
