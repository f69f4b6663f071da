"""Reading the items that `only` and `exclude` name."""

import os
from collections.abc import Sequence
from pathlib import Path

from flows.runtime.request import StrPath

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
    from pipeline.config.schema import ITEM_ID
    from pipeline.sources.catalog import ITEM_ROWS
    from pipeline.sources.tables.single_table import ID_COLUMN, reading_table

    with reading_table(path) as reader:
        return reader.read(ITEM_ROWS, [ID_COLUMN])[ITEM_ID].to_list()
