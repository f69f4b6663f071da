"""List and choose the sheets of a workbook. Planning a run does that too, so this module imports no table library."""

import fnmatch
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from pipeline.errors import RecmillError
from pipeline.sources.tables.archive import Part, check_unpacked_size
from pipeline.sources.tables.suffixes import WORKBOOK, suffix_of

if TYPE_CHECKING:
    from fastexcel import ExcelReader


@contextmanager
def reading_workbook(part: Part) -> Iterator["ExcelReader"]:
    """Yield a workbook, and turn the errors of reading it into one that names the file."""
    file_name = part.archive.describe(part.member)
    if not find_spec("fastexcel"):
        raise RecmillError(
            f"{file_name} is a workbook, and reading one needs fastexcel.\nInstall recmill[xlsx], or save it as CSV."
        )
    import fastexcel

    with part.open() as stream:
        content = stream.read()
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as zipped:
                check_unpacked_size(file_name, sum(file.file_size for file in zipped.filelist))
        yield fastexcel.read_excel(content)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise RecmillError(
            f"{file_name} is truncated, has a password or is not a workbook ({str(error).splitlines()[0]}).\n"
            "Save it again without a password, or if it is text, end its name in .csv."
        ) from None


def sheet_names(part: Part) -> list[str]:
    """Return the names of a workbook's sheets, or none if the file is no workbook."""
    if suffix_of(part.member) not in WORKBOOK:
        return []
    with reading_workbook(part) as workbook:
        return workbook.sheet_names


def split_sheet(path: str) -> tuple[str, str | None]:
    """Split a path such as shop.xlsx#Orders into the file and the sheet. Any other path has no sheet.

    >>> split_sheet("no #1/shop.xlsx#Week #2"), split_sheet("no #1.csv")
    (('no #1/shop.xlsx', 'Week #2'), ('no #1.csv', None))
    """
    for index, character in enumerate(path):
        if character == "#" and suffix_of(path[:index]) in WORKBOOK:
            return path[:index], path[index + 1 :]
    return path, None


def select_sheets(parts: list[Part], pattern: str | None) -> list[Part]:
    """Return a part for each sheet that a name or glob selects, in the workbook's order. None leaves the parts."""
    if pattern is None:
        return parts
    selected = []
    for part in parts:
        names = sheet_names(part)
        found = [name for name in names if name.lower() == pattern.lower()]
        found = found or [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern.lower())]
        if not found:
            raise RecmillError(f"{part} has no sheet {pattern!r}.\nIts sheets are {', '.join(map(repr, names))}.")
        selected += [replace(part, sheet=name) for name in found]
    return selected
