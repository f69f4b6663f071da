"""Reading the items that `only` and `exclude` name."""

import os
from collections.abc import Sequence
from pathlib import Path

from flows.runtime.request import StrPath
from pipeline.errors import RecmillError

# A table with a column item_id, or the ids themselves.
Items = StrPath | Sequence[str | int]


def item_ids(given: Items | None) -> tuple[str, ...] | None:
    """Return the distinct ids as sorted text, or None if nothing was given."""
    if given is None:
        return None
    ids = _read_ids(Path(given).expanduser()) if isinstance(given, str | os.PathLike) else map(str, given)
    return tuple(sorted(set(ids)))


def portable(given: Items | None) -> str | list[str] | None:
    """Return the same items as JSON that means the same in any working directory."""
    if isinstance(given, str | os.PathLike):
        return str(Path(given).expanduser().absolute())
    return None if given is None else [str(one) for one in given]


def _read_ids(path: Path) -> list[str]:
    from pipeline.config.recipe import Reading
    from pipeline.config.schema import ITEM_ID
    from pipeline.sources.catalog import ITEM_ROWS, Layout
    from pipeline.sources.tables import values
    from pipeline.sources.tables.archive import TABLE_SUFFIXES, Archive, Part, unpacked_name
    from pipeline.sources.tables.columns import Column
    from pipeline.sources.tables.discovery import SourceFiles
    from pipeline.sources.tables.table_reader import TableReader

    remedy = f"Give a UTF-8 table with a column {ITEM_ID}, whose name ends in one of {', '.join(TABLE_SUFFIXES)}."
    if not path.is_file():
        raise RecmillError(f"There is no file {path}.\n{remedy}")
    if not unpacked_name(path.name).endswith(TABLE_SUFFIXES):
        raise RecmillError(f"{path} is not a table that recmill reads.\n{remedy}")
    column = Column(ITEM_ID, (ITEM_ID,), values.any_id, "an id", finish=values.without_float_suffix)
    files = SourceFiles(Layout(), {ITEM_ROWS: [Part(Archive(path), path.name)]})
    try:
        return TableReader(files, Reading()).read(ITEM_ROWS, [column])[ITEM_ID].to_list()
    except RecmillError as error:
        # The reader's remedies are source.* settings, which do not apply to this file.
        raise RecmillError(f"{str(error).splitlines()[0]}\n{remedy}") from None
