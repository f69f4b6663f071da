"""The tables that every reader returns."""

from dataclasses import dataclass, field

import polars as pl

from pipeline.store.stage import StageReport


@dataclass(frozen=True)
class RawTables:
    """Of the columns of `items` and `tags`, a reader gives those that its source has."""

    interactions: pl.DataFrame
    items: pl.DataFrame
    user_fields: pl.DataFrame
    item_fields: pl.DataFrame
    tags: pl.DataFrame = field(default_factory=pl.DataFrame)
    # What else the manifest should say of the reading.
    notes: StageReport = field(default_factory=dict)
