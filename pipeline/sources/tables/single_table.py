"""Read a table of items that is no part of a source, such as a filter or a list of new items."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.config.recipe import Reading
from pipeline.config.schema import ITEM_ID
from pipeline.errors import RecmillError
from pipeline.sources.catalog import ITEM_ROWS, Layout
from pipeline.sources.tables import values
from pipeline.sources.tables.archive import TABLE_SUFFIXES, Archive, Part, unpacked_name
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.discovery import SourceFiles
from pipeline.sources.tables.table_reader import TableReader

ID_COLUMN = Column(ITEM_ID, (ITEM_ID,), values.any_id, "an id", finish=values.without_float_suffix)
_REMEDY = f"Give a UTF-8 table with a column {ITEM_ID}, whose name ends in one of {', '.join(TABLE_SUFFIXES)}."


@contextmanager
def reading_table(path: Path, reading: Reading | None = None, remedy: str = _REMEDY) -> Iterator[TableReader]:
    """Yield a reader whose table ITEM_ROWS is the file. Any error in reading it ends with `remedy`."""
    if not path.is_file():
        raise RecmillError(f"There is no file {path}.\n{remedy}")
    if not unpacked_name(path.name).endswith(TABLE_SUFFIXES):
        raise RecmillError(f"{path} is not a table that recmill reads.\n{remedy}")
    try:
        yield TableReader(SourceFiles(Layout(), {ITEM_ROWS: [Part(Archive(path), path.name)]}), reading or Reading())
    except RecmillError as error:
        # The reader's remedies are source.* settings, which do not apply to this file.
        raise RecmillError(f"{str(error).splitlines()[0]}\n{remedy}") from None
