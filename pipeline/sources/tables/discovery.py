"""Find the files of each table in a zip or folder, by their usual names or by the paths that a recipe gives."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pipeline.errors import RecmillError
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS, OWN_TABLES, RELEASES, Layout
from pipeline.sources.tables.archive import FOLDER_DEPTH, Archive, Part
from pipeline.sources.tables.own_tables import (
    FoundTables,
    find_own_tables,
    no_interactions_error,
    single_folder,
    with_sheets,
)
from pipeline.sources.tables.sheets import select_sheets, split_sheet
from pipeline.sources.tables.suffixes import TABLE_SUFFIXES, suffix_of, unpacked_name
from pipeline.store.hashing import FileHashes, hash_value

# The file, folder or glob of each table that a recipe names, as in source.items. "" means that there is none.
TablePaths = Mapping[str, str]


@dataclass(frozen=True)
class SourceFiles:
    """Lists the files that make up a source.

    Attributes:
        layout: The layout that the files match.
        parts: The files of each table that is present.
        unused: The files beside a user's own tables that look like tables, but have none of the known names.
        guessed: The tables of users and items that were found under a name other than the standard ones.
        unusable: The error for each table that is there but cannot be read, to be raised if it is wanted.
    """

    layout: Layout
    parts: Mapping[str, list[Part]]
    unused: Sequence[str] = ()
    guessed: Collection[str] = ()
    unusable: Mapping[str, str] = field(default_factory=dict)

    def describe(self, table: str) -> str:
        """Return the path of the table's first part, for messages."""
        return str(self.parts[table][0])

    def name(self, table: str) -> str:
        """Name a table for a manifest, which holds no paths."""
        parts = self.parts[table]
        return self.without_folders(str(parts[0])) if len(parts) == 1 else f"the table of {table}"

    def without_folders(self, message: str) -> str:
        """Take the folders of these files' archives out of a message."""
        folders = {part.archive.describe("") for parts in self.parts.values() for part in parts} - {"//"}
        for folder in sorted(folders, key=len, reverse=True):
            message = message.replace(folder, "")
        return message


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
        return _hash_parts({table: tables[table] for table in sorted(tables.keys() - outside.keys())}, hashes)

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
        return _hash_parts({self.table: find_outside(self.table, self.path)}, hashes)

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the path or glob."""
        return self.path


def _hash_parts(tables: Mapping[str, list[Part]], hashes: FileHashes) -> str:
    members: dict[str, str] = {}
    parts: list[Part] = []
    for table, of_table in tables.items():
        # The cache of parts hashes in full each partition that has to be read, and the others are not opened.
        known = hashes.trusting() if table == INTERACTION_ROWS and len(of_table) > 1 else hashes
        members |= {part.member: known.of(part.archive.path / part.member) for part in of_table}
        parts += of_table
    # Which sheets are read is no part of a workbook's bytes.
    sheets = {f"#{number}": part.sheet for number, part in enumerate(parts) if part.sheet}
    return hash_value(dict(sorted((members | sheets).items())))


def paths_outside_source(source: Path | None, table_paths: TablePaths) -> dict[str, Path]:
    """Return the absolute path of each named table that does not lie in the zip or folder `source`.

    If the source is a single table, the folder that holds it is the start of a relative path.
    """
    is_single_table = source is not None and suffix_of(source.name) in TABLE_SUFFIXES and source.is_file()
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
    layout, found = _match_layout(archive, layouts, table_paths)
    for table, pattern in table_paths.items():
        if pattern and table not in outside:
            parts[table] = _find_inside(table, archive, pattern, found.folder)
    if layout == OWN_TABLES:
        found = with_sheets(found, parts.get(INTERACTION_ROWS) or found.parts.get(INTERACTION_ROWS, []))
    parts = {table: files for table, files in found.parts.items() if table not in table_paths} | parts
    archive.check_size({part.member for files in parts.values() for part in files if part.archive is archive})

    # The recipe may name a file for another table than its name suggests.
    named = {_real_path(part) for table in table_paths for part in parts.get(table, ())}
    guessed = [table for table in found.guessed if table in parts and table not in table_paths]
    parts = {t: files for t, files in parts.items() if t not in guessed or _real_path(files[0]) not in named}
    unused = []
    if layout == OWN_TABLES and not archive.is_single_table:
        # A table that the recipe turns off is unused on purpose.
        known = [part for tables in (parts, found.parts) for files in tables.values() for part in files]
        paths = {_real_path(Part(part.archive, part.member)) for part in known}
        files = [file for file in archive.files(0, found.folder) if suffix_of(file) in TABLE_SUFFIXES]
        others = (file for file in files if not Path(file).name.lower().startswith(("readme", "license", "licence")))
        unused = [file for file in others if _real_path(Part(archive, file)) not in paths]
    unusable = {table: error for table, error in found.unusable.items() if table not in table_paths}
    return SourceFiles(layout, _without_held_out_files(parts), unused, parts.keys() & set(guessed), unusable)


def _find_inside(table: str, archive: Archive, pattern: str, tables_folder: str) -> list[Part]:
    files, sheets = split_sheet(pattern)
    for folder in (*archive.wrapper_folders(), tables_folder):
        if members := archive.glob(files, folder):
            return select_sheets([Part(archive, member) for member in members], sheets)
    raise RecmillError(
        f"source.{table} is {pattern!r}, but {archive.path} has no such file.\n"
        "Give a file, folder or glob that is absolute or relative to the source."
    )


def find_outside(table: str, path: Path) -> list[Part]:
    """Return the files that an absolute path or glob selects. `table` is used in the error if there are none."""
    folder = next((parent for parent in path.parents if parent.is_dir()), None)
    if folder:
        archive = Archive(folder)
        files, sheets = split_sheet(path.relative_to(folder).as_posix())
        if members := archive.glob(files, "."):
            return select_sheets([Part(archive, member) for member in members], sheets)
    raise RecmillError(f"source.{table}: {path} matches no file.\nGive the table's file, folder or glob.")


def _without_held_out_files(parts: dict[str, list[Part]]) -> dict[str, list[Part]]:
    """Take the held-out files out of the interactions, whose folder or glob may cover them too."""
    held_out = {_real_path(part) for table in HELD_OUT_ROWS for part in parts.get(table, ())}
    if not held_out or INTERACTION_ROWS not in parts:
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


def _match_layout(archive: Archive, layouts: tuple[Layout, ...], named: Collection[str]) -> tuple[Layout, FoundTables]:
    """Match one of the publisher's layouts, or else a user's own tables if the release may come as those."""
    published = [layout for layout in layouts if layout != OWN_TABLES]
    match, missing = _find_release(archive, published, named) if published else (None, [])
    if match:
        return match
    if OWN_TABLES in layouts and (found := find_own_tables(archive, named)):
        return OWN_TABLES, found
    if not published:
        raise no_interactions_error(archive)
    wanted = ", or with ".join(", ".join(layout.required.values()) for layout in published)
    raise RecmillError(
        f"{archive.path} has no {' or '.join(missing)}, so it is not the release that this recipe reads.\n"
        f"Give --source a zip or folder with {wanted}, or choose the recipe that fits."
    )


def _find_release(
    archive: Archive, layouts: list[Layout], named: Collection[str]
) -> tuple[tuple[Layout, FoundTables] | None, list[str]]:
    """Find the shallowest folder that has all the required files of one of the layouts, except the `named` tables.

    Returns:
        The match, or None and the fewest files that any folder lacks.
    """
    missing = [name for table, name in layouts[0].required.items() if table not in named]
    if not missing:
        # Nothing else shows which folder holds the optional files.
        folder = archive.wrapper_folders()[-1]
        files = {unpacked_name(member): member for member in archive.files(0, folder)}
        return (layouts[0], FoundTables(folder, _parts_of(archive, layouts[0], files))), []
    for depth in range(FOLDER_DEPTH):
        folders: dict[PurePosixPath, dict[str, str]] = {}
        for member in archive.files(depth):
            # Sorted, so a file comes before the .tar.gz that it was unpacked from.
            folders.setdefault(PurePosixPath(member).parent, {}).setdefault(unpacked_name(member), member)
        complete: dict[PurePosixPath, tuple[Layout, FoundTables]] = {}
        for path, files in folders.items():
            for layout in layouts:
                parts = _parts_of(archive, layout, files)
                absent = [name for table, name in layout.required.items() if table not in {*parts, *named}]
                missing = min(missing, absent, key=len)
                if not absent:
                    complete.setdefault(path, (layout, FoundTables(str(path), parts)))
        if complete:
            return complete[single_folder(archive, list(complete))], []
    return None, missing


def _parts_of(archive: Archive, layout: Layout, files: Mapping[str, str]) -> dict[str, list[Part]]:
    """Return the file of each table of the layout that is among `files`, which are keyed by their unpacked names."""
    names = {**layout.required, **layout.optional}
    return {table: [Part(archive, files[name.lower()])] for table, name in names.items() if name.lower() in files}
