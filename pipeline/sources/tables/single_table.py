"""Read a table of items that is no part of a source, such as a filter or a list of new items."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.config.recipe import Reading
from pipeline.config.schema import ITEM_ID
from pipeline.errors import RecmillError
from pipeline.sources.catalog import ITEM_ROWS, Layout
from pipeline.sources.tables import values
from pipeline.sources.tables.archive import Archive, Part
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.sheets import select_sheets, split_sheet
from pipeline.sources.tables.suffixes import FORMAT_NAMES, TABLE_SUFFIXES, suffix_of
from pipeline.sources.tables.table_reader import TableReader

ID_COLUMN = Column(ITEM_ID, (ITEM_ID,), values.any_id, "an id", finish=values.without_float_suffix)
_REMEDY = f"Give a table with a column {ITEM_ID}: {FORMAT_NAMES}, with its text in UTF-8."


@contextmanager
def reading_table(path: Path, reading: Reading | None = None, remedy: str = _REMEDY) -> Iterator[TableReader]:
    """Yield a reader whose table ITEM_ROWS is the file. Any error in reading it ends with `remedy`."""
    file_name, sheets = split_sheet(path.name)
    path = path.parent / file_name
    if not path.is_file():
        raise RecmillError(f"There is no file {path}.\n{remedy}")
    if suffix_of(path.name) not in TABLE_SUFFIXES:
        raise RecmillError(f"{path} is not a table that recmill reads.\n{remedy}")
    try:
        parts = select_sheets([Part(Archive(path), path.name)], sheets)
        yield TableReader(SourceFiles(Layout(), {ITEM_ROWS: parts}), reading or Reading())
    except RecmillError as error:
        # The reader's remedies are source.* settings, which do not apply to this file.
        raise RecmillError(f"{str(error).splitlines()[0]}\n{remedy}") from None
