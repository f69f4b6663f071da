"""Find a user's own tables in a zip, folder or workbook by their names."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from pipeline.errors import RecmillError
from pipeline.sources.catalog import HELD_OUT_ROWS, INTERACTION_ROWS, ITEM_ROWS, TAG_ROWS, USER_ROWS
from pipeline.sources.tables.archive import FOLDER_DEPTH, Archive, Part
from pipeline.sources.tables.sheets import sheet_names
from pipeline.sources.tables.suffixes import (
    FORMAT_NAMES,
    PARQUET,
    RECBOLE,
    TABLE_SUFFIXES,
    TEXT,
    stem_of,
    suffix_of,
    unpacked_name,
)
from pipeline.sources.tables.table_names import STANDARD_NAMES, tables_by_name

# Spark and Hive write text parts without a suffix.
_READABLE = ("", *TABLE_SUFFIXES)
# Beside a file of one of these, a workbook or JSON file of the same name is taken for a copy of it.
_PREFERRED = ("", *TEXT, *PARQUET)


@dataclass(frozen=True)
class FoundTables:
    """Holds the tables that their names select in one folder of an archive.

    Attributes:
        folder: That folder.
        parts: The files of each table.
        guessed: The tables of users and items that have no standard name, and so may be something else.
        unusable: Why a table that is there cannot be read. Only tags, which few recipes use, can be among these.
    """

    folder: str
    parts: dict[str, list[Part]]
    guessed: set[str] = field(default_factory=set)
    unusable: dict[str, str] = field(default_factory=dict)


def find_own_tables(archive: Archive, named: Collection[str]) -> FoundTables | None:
    """Find the shallowest folder that has a table of interactions, and the other tables beside it.

    Args:
        archive: The source.
        named: The tables that the recipe names. They are not read from what is found, so that may be anything.
    """
    if archive.is_single_table:
        return FoundTables(".", {INTERACTION_ROWS: [Part(archive, archive.path.name)]})
    innermost = archive.wrapper_folders()[-1]
    if INTERACTION_ROWS in named:
        return _tables_in(archive, innermost, named)
    if folder := _folder_with_standard_name(archive):
        return _tables_in(archive, folder, named)
    for depth in range(FOLDER_DEPTH):
        if folders := sorted({PurePosixPath(file).parent for file in archive.files(depth) if _is_inter(file)}):
            return _tables_in(archive, str(single_folder(archive, folders)), named)
    if parts := _parts_at_top(archive):
        return FoundTables(innermost, {INTERACTION_ROWS: parts})
    for level in _folders_by_depth(archive):
        if folders := [PurePosixPath(folder) for folder in level if _names_interactions(archive, folder)]:
            return _tables_in(archive, str(single_folder(archive, folders)), named)
    found = _tables_in(archive, innermost, named)
    return found if INTERACTION_ROWS in found.parts else None


def with_sheets(found: FoundTables, interactions: list[Part]) -> FoundTables:
    """If the interactions are in one workbook, take the tables that have no file of their own from its sheets."""
    workbooks = {replace(part, sheet=None) for part in interactions}
    names = sheet_names(workbook := workbooks.pop()) if len(workbooks) == 1 else []
    if len(names) < 2:
        return found
    sheets = tables_by_name(names)
    if interactions[0].sheet:
        # The recipe has chosen the interactions, and so it also says whether any rows are held out.
        taken = {part.sheet for part in interactions}
        sheets = {table: name for table, name in sheets.items() if table not in HELD_OUT_ROWS and name not in taken}
    sheets = {table: name for table, name in sheets.items() if table == INTERACTION_ROWS or table not in found.parts}
    guessed = {t for t in (USER_ROWS, ITEM_ROWS) if t in sheets and sheets[t].strip().lower() not in STANDARD_NAMES[t]}
    parts = {table: [replace(workbook, sheet=name)] for table, name in sheets.items()}
    return replace(found, parts=found.parts | parts, guessed=found.guessed | guessed)


def no_interactions_error(archive: Archive) -> RecmillError:
    """Return the error for a source in which `find_own_tables` found none."""
    folder = archive.wrapper_folders()[-1]
    names = [PurePosixPath(entry).name for entry in _entries(archive, folder)]
    listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
    problem = f"has no table called interactions, and the names do not say which of these it is: {listed}"
    if not _readable_names(archive, folder):
        problem = (
            f"has no table called interactions, and nothing that is {FORMAT_NAMES}: it holds {listed or 'nothing'}"
        )
    return RecmillError(
        f"{archive.path} {problem}.\n"
        "Name the file interactions.csv, .tsv or .parquet, put its parts into a folder called interactions, or "
        "say which it is with --set source.interactions=FILE_OR_GLOB."
    )


def single_folder(archive: Archive, folders: list[PurePosixPath]) -> PurePosixPath:
    """Return the only one of the folders that each hold a dataset, or raise."""
    if len(folders) > 1:
        listed = ", ".join(map(str, folders[:12])) + (", …" if len(folders) > 12 else "")
        raise RecmillError(
            f"{archive.path} holds more than one release: {listed}.\nGive --source just one. If they are the parts of "
            "one log, name its files with a glob, as in --set 'source.interactions=*/events.csv'."
        )
    return folders[0]


def _folder_with_standard_name(archive: Archive) -> str | None:
    for depth in range(FOLDER_DEPTH):
        roots = set()
        for path in map(PurePosixPath, archive.files(depth)):
            # The innermost match wins, since a folder called ratings may hold all the tables, not the parts of one.
            names = STANDARD_NAMES[INTERACTION_ROWS]
            matches = [entry for entry in (path, *path.parents) if stem_of(entry.name) in names]
            if matches and suffix_of(path.name) not in RECBOLE:
                roots.add(matches[0].parent)
        if roots:
            return str(single_folder(archive, sorted(roots)))
    return None


def _folders_by_depth(archive: Archive) -> Iterator[list[str]]:
    """Yield the folders that may hold the tables, one depth at a time. The innermost wrapper folder comes first."""
    yield from ([folder] for folder in reversed(archive.wrapper_folders()))
    yield list(filter(archive.is_folder, _entries(archive, archive.wrapper_folders()[-1])))


def _names_interactions(archive: Archive, folder: str) -> bool:
    return INTERACTION_ROWS in tables_by_name(_readable_names(archive, folder), any_name=False)


def _parts_at_top(archive: Archive) -> list[Part]:
    """Return all files, if the source is itself the folder of one table: it holds date=…/ folders or part-… files."""
    for folder in archive.wrapper_folders():
        names = [PurePosixPath(entry).name for entry in _entries(archive, folder) if not entry.endswith(".toml")]
        is_part = [name.startswith("part-") or ("=" in name and not suffix_of(name)[1:].isalpha()) for name in names]
        is_named = folder != "." and tables_by_name([PurePosixPath(folder).name], any_name=False)
        if names and all(is_part) and not (is_named and INTERACTION_ROWS not in is_named):
            files = archive.files_of(folder)
            return [Part(archive, file) for file in files if suffix_of(file) in _READABLE]
    return []


def _entries(archive: Archive, folder: str) -> list[str]:
    return archive.select(folder, "*")


def _readable_names(archive: Archive, folder: str) -> list[str]:
    """Return the names, without suffixes, of the files that are tables and of the folders that may be."""
    names = []
    for entry in _entries(archive, folder):
        is_table = suffix_of(entry) in TABLE_SUFFIXES
        if archive.is_folder(entry):
            # Only a folder with a telling name is searched, since another may be huge, or be recmill's own data.
            is_telling = tables_by_name([stem_of(entry)], any_name=False)
            is_table = bool(is_table or is_telling) and _are_all(archive.files_of(entry), _READABLE)
        if is_table:
            names.append(stem_of(entry))
    return list(dict.fromkeys(names))


def _tables_in(archive: Archive, folder: str, named: Collection[str]) -> FoundTables:
    entries = _entries(archive, folder)

    def candidates(name: str) -> dict[str, list[str]]:
        found = {entry: archive.files_of(entry) for entry in entries if stem_of(entry) == name}
        return {entry: files for entry, files in found.items() if files}

    standard = {table: next(filter(candidates, names), None) for table, names in STANDARD_NAMES.items()}
    is_chosen = INTERACTION_ROWS in named or any(
        suffix_of(entry) not in RECBOLE for entry in candidates(standard[INTERACTION_ROWS] or "")
    )
    if not is_chosen and any(map(_is_inter, entries)):
        return FoundTables(folder, _recbole_tables(archive, entries))

    names = tables_by_name(_readable_names(archive, folder), any_name=not is_chosen)
    if is_chosen or any(table in named for table in HELD_OUT_ROWS):
        names = {table: name for table, name in names.items() if table not in HELD_OUT_ROWS}
    names |= {table: name for table, name in standard.items() if name}
    found = FoundTables(folder, {}, {table for table in (USER_ROWS, ITEM_ROWS) if not standard[table]} & set(names))
    for table, name in names.items():
        files = [file for files in candidates(name).values() for file in files]
        try:
            files = files if table in named else _single_readable_table(archive, candidates(name))
        except RecmillError as error:
            if table == TAG_ROWS:
                found.unusable[table] = str(error)
            elif table not in found.guessed:
                raise
            continue
        found.parts[table] = [Part(archive, file) for file in files]
    return found


def _single_readable_table(archive: Archive, candidates: Mapping[str, list[str]]) -> list[str]:
    """Return the parts of the one candidate that can be read, ignoring a spreadsheet or backup beside it."""
    readable = [entry for entry, files in candidates.items() if _are_all(files, _PREFERRED)]
    readable = readable or [entry for entry, files in candidates.items() if _are_all(files, _READABLE)]
    if len(readable) > 1:
        raise RecmillError(f"{archive.path} has both {readable[0]} and {readable[1]}.\nKeep one of them.")
    if not readable:
        unreadable = next(file for files in candidates.values() for file in files if suffix_of(file) not in _READABLE)
        raise RecmillError(
            f"{archive.describe(unreadable)} is not {FORMAT_NAMES}.\nSave it as one of these, or move it away."
        )
    return candidates[readable[0]]


def _recbole_tables(archive: Archive, entries: list[str]) -> dict[str, list[Part]]:
    """Return NAME.item, NAME.user, and NAME.train.inter with its held-out files or else NAME.inter."""
    files = {unpacked_name(entry): Part(archive, entry) for entry in entries}
    inters = [name.removesuffix(".inter") for name in files if _is_inter(name)]
    trained = [stem.removesuffix(".train") for stem in inters if stem.endswith(".train")]
    if len(names := trained or inters) > 1:
        raise RecmillError(
            f"{archive.path} has several of RecBole's files of interactions: {', '.join(f'{s}.inter' for s in inters)}."
            "\nSay which to read with source.interactions, source.valid and source.test."
        )
    wanted = {INTERACTION_ROWS: "train.inter" if trained else "inter", USER_ROWS: "user", ITEM_ROWS: "item"}
    wanted |= {split: f"{split}.inter" for split in HELD_OUT_ROWS if trained}
    found = {table: files.get(f"{names[0]}.{suffix}") for table, suffix in wanted.items()}
    # An export of a dataset without test rows still has their file, with only its header.
    return {table: [part] for table, part in found.items() if part and (table not in HELD_OUT_ROWS or _has_rows(part))}


def _has_rows(part: Part) -> bool:
    with part.open() as stream:
        return bool(stream.readline() and stream.readline())


def _are_all(files: list[str], suffixes: Collection[str]) -> bool:
    return bool(files) and all(suffix_of(file) in suffixes for file in files)


def _is_inter(entry: str) -> bool:
    return suffix_of(entry) == ".inter"
