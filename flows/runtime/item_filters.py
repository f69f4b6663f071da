"""The options that say what a request's lists may hold. Importing this module imports no table library."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from flows.runtime.request import StrPath
from pipeline.errors import RecmillError

if TYPE_CHECKING:
    from pipeline.sources.tables.conditions import Condition

# A table with a column item_id, or the ids themselves.
Items = StrPath | Sequence[str | int]


@dataclass(frozen=True)
class ListOptions:
    """Holds the arguments that `Model.recommend` documents, for any kind of request."""

    where: str | None = None
    only: Items | None = None
    exclude: Items | None = None
    include_seen: bool = False
    exclude_seen: bool = False
    max_per: Mapping[str, int] | None = None
    bestsellers: bool = False

    def __post_init__(self) -> None:
        if self.include_seen and self.exclude_seen:
            raise RecmillError("--include-seen and --exclude-seen contradict each other.\nGive one of them.")
        for column, limit in (self.max_per or {}).items():
            if not (isinstance(column, str) and str(limit).isdecimal() and int(limit) >= 1):
                raise RecmillError(
                    f"--max-per cannot allow {limit!r} items for each {column!r}.\n"
                    "Give a column and a whole number from 1, as in category=2."
                )

    @property
    def reads_item_columns(self) -> bool:
        """Whether the lists depend on the table of items."""
        return self.where is not None or bool(self.max_per)

    def condition(self) -> "Condition | None":
        """Parse `where`, and refuse one that is no condition."""
        if self.where is None:
            return None
        from pipeline.sources.tables.conditions import Condition

        return Condition(self.where, "--where")

    def with_ids_read(self) -> Self:
        """Return the same options with `only` and `exclude` as sorted ids, which identify them in a stage's key."""
        only, exclude = (
            None if ids is None else sorted(set(map(str, ids))) for ids in map(item_ids, (self.only, self.exclude))
        )
        return replace(self, only=only, exclude=exclude)

    def to_json(self) -> dict[str, Any]:
        """Return the options that are set, as JSON that means the same in any working directory."""
        values = {
            "where": self.where,
            "only": _portable(self.only),
            "exclude": _portable(self.exclude),
            "max_per": {column: int(limit) for column, limit in self.max_per.items()} if self.max_per else None,
            **{name: bool(getattr(self, name)) or None for name in ("include_seen", "exclude_seen", "bestsellers")},
        }
        return {name: value for name, value in values.items() if value is not None}


def item_ids(given: Items | None) -> Sequence[str | int] | None:
    """Return the ids that were given, or the distinct ones of the file that was."""
    if not isinstance(given, str | os.PathLike):
        return given
    from pipeline.config.schema import ITEM_ID
    from pipeline.sources.catalog import ITEM_ROWS
    from pipeline.sources.tables.single_table import ID_COLUMN, reading_table

    with reading_table(Path(given).expanduser()) as reader:
        return reader.read(ITEM_ROWS, [ID_COLUMN])[ITEM_ID].unique().sort().to_list()


def _portable(given: Items | None) -> str | list[str] | None:
    if isinstance(given, str | os.PathLike):
        return str(Path(given).expanduser().absolute())
    return None if given is None else [str(one) for one in given]
