"""Find the files of each table in a zip or folder, by their usual names or by the paths that a recipe gives."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pipeline.errors import RecmillError
from pipeline.sources.catalog import (
    HELD_OUT_ROWS,
    INTERACTION_ROWS,
    ITEM_ROWS,
    OWN_TABLES,
    RELEASES,
    TAG_ROWS,
    USER_ROWS,
    Layout,
)
from pipeline.sources.tables.archive import FOLDER_DEPTH, TABLE_SUFFIXES, Archive, Part, unpacked_name
from pipeline.store.hashing import FileHashes, hash_value

# The names that a user's own tables may have. The first one that is present is used.
CUSTOM_TABLE_NAMES = {
    INTERACTION_ROWS: ("interactions", "ratings"),
    USER_ROWS: ("users",),
    ITEM_ROWS: ("items", "movies"),
    TAG_ROWS: ("tags",),
}


# The file, folder or glob of each table that a recipe names, as in source.items. "" means that there is none.
TablePaths = Mapping[str, str]


@dataclass(frozen=True)
class SourceFiles:
    """Lists the files that make up a source.

    Attributes:
        layout: The layout that the files match.
        parts: The files of each table that is present.
        unused: The files beside a user's own tables that look like tables, but have none of the known names.
    """

    layout: Layout
    parts: Mapping[str, list[Part]]
    unused: Sequence[str] = ()

    def describe(self, table: str) -> str:
        """Return the path of the table's first part, for messages."""
        return str(self.parts[table][0])


@dataclass(frozen=True)
class SourceFolder:
    """Implements RawInput for a folder of tables."""

    path: Path
    release: str
    table_paths: TablePaths

    def fingerprint(self, hashes: FileHashes) -> str:
        """Hash the tables' files. The folder is listed each time, so a part that arrives during a run is noticed."""
        outside = paths_outside_source(self.path, self.table_paths)
        tables = find_files(self.path, self.release, self.table_paths).parts
        return _hash_parts([part for table in tables.keys() - outside.keys() for part in tables[table]], hashes)

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the folder's path."""
        return self.path


@dataclass(frozen=True)
class OutsideTable:
    """Implements RawInput for a table whose file, folder or glob is no part of the source's zip or folder."""

    table: str
    path: Path

    def fingerprint(self, hashes: FileHashes) -> str:
        """Hash the table's files, which are listed each time."""
        if self.path.is_file():
            return hashes.of(self.path)
        return _hash_parts(find_outside(self.table, self.path), hashes)

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the path or glob."""
        return self.path


def _hash_parts(parts: list[Part], hashes: FileHashes) -> str:
    members = {part.member: hashes.of(part.archive.path / part.member) for part in parts}
    return hash_value(dict(sorted(members.items())))


@dataclass(frozen=True)
class _Match:
    """Holds the layout of an archive, the folder of its tables, and the members that their usual names select."""

    layout: Layout
    folder: str
    members: Mapping[str, list[str]]


def paths_outside_source(source: Path | None, table_paths: TablePaths) -> dict[str, Path]:
    """Return the absolute path of each named table that does not lie in the zip or folder `source`.

    If the source is a single table, the folder that holds it is the start of a relative path.
    """
    is_single_table = source is not None and unpacked_name(source.name).endswith(TABLE_SUFFIXES) and source.is_file()
    outside = {}
    for table, path in ((table, Path(text)) for table, text in table_paths.items() if text):
        if path.is_absolute():
            outside[table] = path
        elif source and (is_single_table or ".." in path.parts):
            outside[table] = (source.parent if is_single_table else source).absolute() / path
    return outside


def find_files(path: Path | None, release: str, table_paths: TablePaths) -> SourceFiles:
    """Find a source's tables, and check that they are within the size limit.

    Args:
        path: A zip, a folder or a single table. It is None if `table_paths` names every table by an absolute path.
        release: A key of `catalog.RELEASES`, which says what files to look for.
        table_paths: The tables that the recipe names. They are not looked for under their usual names.
    """
    layouts = RELEASES[release].layouts
    outside = paths_outside_source(path, table_paths)
    parts = {table: find_outside(table, table_path) for table, table_path in outside.items()}
    if path is None:
        return SourceFiles(layouts[0], _without_held_out_files(parts))

    archive = Archive(path)
    match = _match_layout(archive, layouts, table_paths)
    members = {table: found for table, found in match.members.items() if table not in table_paths}
    for table, pattern in table_paths.items():
        if pattern and table not in outside:
            members[table] = _find_inside(table, archive, pattern, match.folder)
    used = {member for found in members.values() for member in found}
    archive.check_size(used)
    parts = {table: [Part(archive, member) for member in found] for table, found in members.items()} | parts

    unused = []
    if match.layout == OWN_TABLES and not archive.is_single_table:
        # A table that the recipe turns off is unused on purpose.
        known = used.union(*match.members.values())
        files = [file for file in archive.files(0, match.folder) if file not in known]
        elsewhere = {_real_path(part) for table in outside for part in parts[table]}
        files = [file for file in files if _real_path(Part(archive, file)) not in elsewhere]
        unused = [file for file in files if unpacked_name(file).endswith(TABLE_SUFFIXES)]
    return SourceFiles(match.layout, _without_held_out_files(parts), unused)


def _find_inside(table: str, archive: Archive, pattern: str, tables_folder: str) -> list[str]:
    for folder in (*archive.wrapper_folders(), tables_folder):
        if members := archive.glob(pattern, folder):
            return members
    raise RecmillError(
        f"source.{table} is {pattern!r}, but {archive.path} has no such file.\n"
        "Give a file, folder or glob that is absolute or relative to the source."
    )


def find_outside(table: str, path: Path) -> list[Part]:
    """Return the files that an absolute path or glob selects. `table` is used in the error if there are none."""
    folder = next((parent for parent in path.parents if parent.is_dir()), None)
    if folder:
        archive = Archive(folder)
        if members := archive.glob(path.relative_to(folder).as_posix(), "."):
            return [Part(archive, member) for member in members]
    raise RecmillError(f"source.{table}: {path} matches no file.\nGive the table's file, folder or glob.")


def _without_held_out_files(parts: dict[str, list[Part]]) -> dict[str, list[Part]]:
    """Take the held-out files out of the interactions, whose folder or glob may cover them too."""
    held_out = {_real_path(part) for table in HELD_OUT_ROWS for part in parts.get(table, ())}
    if not held_out:
        return parts
    training = [part for part in parts[INTERACTION_ROWS] if _real_path(part) not in held_out]
    if not training:
        raise RecmillError(
            f"{parts[INTERACTION_ROWS][0]} is both the interactions and a file of held-out rows.\n"
            "Name the file of training rows in source.interactions."
        )
    return parts | {INTERACTION_ROWS: training}


def _real_path(part: Part) -> str:
    return os.path.realpath(str(part))


def _match_layout(archive: Archive, layouts: tuple[Layout, ...], named: Collection[str]) -> _Match:
    """Match one of the publisher's layouts, or else a user's own tables if the release may come as those."""
    published = [layout for layout in layouts if layout != OWN_TABLES]
    match, missing = _find_release(archive, published, named) if published else (None, [])
    if not match and OWN_TABLES in layouts:
        match = _find_own_tables(archive, named)
    if match:
        return match
    if not published:
        raise RecmillError(
            f"{archive.path} has no table called interactions.\n"
            "Name the file interactions.csv, .tsv or .parquet, put its parts into a folder called interactions, or "
            "say which it is with --set source.interactions=FILE."
        )
    wanted = ", or with ".join(", ".join(layout.required.values()) for layout in published)
    raise RecmillError(
        f"{archive.path} has no {' or '.join(missing)}, so it is not the release that this recipe reads.\n"
        f"Give --source a zip or folder with {wanted}, or choose the recipe that fits."
    )


def _find_release(archive: Archive, layouts: list[Layout], named: Collection[str]) -> tuple[_Match | None, list[str]]:
    """Find the shallowest folder that has all the required files of one of the layouts, except the `named` tables.

    Returns:
        The match, or None and the fewest files that any folder lacks.
    """
    missing = [name for table, name in layouts[0].required.items() if table not in named]
    if not missing:
        # Nothing else shows which folder holds the optional files.
        folder = archive.wrapper_folders()[-1]
        files = {unpacked_name(member): member for member in archive.files(0, folder)}
        return _Match(layouts[0], folder, _members_of(layouts[0], files)), []
    for depth in range(FOLDER_DEPTH):
        folders: dict[PurePosixPath, dict[str, str]] = {}
        for member in archive.files(depth):
            # Sorted, so a file comes before the .tar.gz that it was unpacked from.
            folders.setdefault(PurePosixPath(member).parent, {}).setdefault(unpacked_name(member), member)
        complete: dict[PurePosixPath, _Match] = {}
        for path, files in folders.items():
            for layout in layouts:
                members = _members_of(layout, files)
                absent = [name for table, name in layout.required.items() if table not in {*members, *named}]
                missing = min(missing, absent, key=len)
                if not absent:
                    complete.setdefault(path, _Match(layout, str(path), members))
        if complete:
            return complete[_single_folder(archive, list(complete))], []
    return None, missing


def _members_of(layout: Layout, files: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the member of each table of the layout that is among `files`, which are keyed by their unpacked names."""
    names = {**layout.required, **layout.optional}
    return {table: [files[name.lower()]] for table, name in names.items() if name.lower() in files}


def _single_folder(archive: Archive, folders: list[PurePosixPath]) -> PurePosixPath:
    if len(folders) > 1:
        raise RecmillError(
            f"{archive.path} holds more than one release: {', '.join(map(str, folders))}.\nGive --source just one."
        )
    return folders[0]


def _find_own_tables(archive: Archive, named: Collection[str]) -> _Match | None:
    """Find the shallowest folder that has a table of interactions, and the other tables beside it."""
    if archive.is_single_table:
        return _Match(OWN_TABLES, ".", {INTERACTION_ROWS: archive.files(0)})
    if INTERACTION_ROWS in named:
        folder = archive.wrapper_folders()[-1]
        return _Match(OWN_TABLES, folder, _tables_in(archive, folder, named))
    names = CUSTOM_TABLE_NAMES[INTERACTION_ROWS]
    for depth in range(FOLDER_DEPTH):
        roots = set()
        for path in map(PurePosixPath, archive.files(depth)):
            # The innermost match wins, since a folder called ratings may hold all the tables, not the parts of one.
            if matches := [entry for entry in (path, *path.parents) if _stem(entry) in names]:
                roots.add(matches[0].parent)
        if roots:
            folder = str(_single_folder(archive, sorted(roots)))
            return _Match(OWN_TABLES, folder, _tables_in(archive, folder, named))
    return None


def _tables_in(archive: Archive, folder: str, named: Collection[str]) -> dict[str, list[str]]:
    """Return the parts of each table in the folder. A `named` table is not read from them, so they may be anything."""
    entries, files = archive.entries(folder), archive.files(0, folder)

    def parts_of(entry: str) -> list[str]:
        below = (part for depth in range(FOLDER_DEPTH) for part in archive.files(depth, entry))
        return [entry] if entry in files else sorted(below)

    tables = {}
    for table, names in CUSTOM_TABLE_NAMES.items():
        for name in names:
            candidates = {entry: parts_of(entry) for entry in entries if _stem(PurePosixPath(entry)) == name}
            if parts := [part for found in candidates.values() for part in found]:
                tables[table] = parts if table in named else _single_readable_table(archive, candidates)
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
