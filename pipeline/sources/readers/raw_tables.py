"""Define the tables that every reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from pipeline.sources.tables.chunks import ChunkedTable
from pipeline.store.stage import StageReport


@dataclass(frozen=True)
class RawTables:
    """Holds a source's tables, with their original ids.

    Attributes:
        interactions: The user id, the item id, a rating or a label, and optionally a timestamp, its nanosecond
            and a split.
        items: The item id, and those of title, year and IMDb id that the source has.
        user_fields: The users' attributes, as built by the `fields` module.
        item_fields: The items' attributes, in the same form.
        item_texts: The item id, field and value of the items' free text, besides their titles.
        tags: The item id and the tag, with the user id and timestamp if the source has them.
        notes: Further entries for the manifest's "read" section.
        users: The user id of each row of the source's table of users.
        warnings: What the audit is to repeat on every run. Each has a line on the fault, and one on its remedy.
    """

    interactions: ChunkedTable
    items: pl.DataFrame
    user_fields: pl.DataFrame
    item_fields: pl.DataFrame
    item_texts: pl.DataFrame = field(default_factory=pl.DataFrame)
    tags: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: StageReport = field(default_factory=dict)
    users: pl.DataFrame = field(default_factory=pl.DataFrame)
    warnings: Sequence[str] = ()
