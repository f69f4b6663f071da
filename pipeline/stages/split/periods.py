"""Hold out the rows from a date on, or those of the latest days."""

from datetime import UTC, datetime

import polars as pl

from pipeline.config.schema import SPLIT, TEST, TIMESTAMP, TRAIN, VALID
from pipeline.errors import RecmillError
from pipeline.stages import tables
from pipeline.stages.split.assignment import require_timestamps
from pipeline.stages.split.stage import SplitSettings

SECONDS_PER_DAY = 86_400


def split_by_periods(rows: pl.DataFrame, split: SplitSettings) -> pl.DataFrame:
    """Return the rows in the same order, with a `split` column.

    The test period is set aside first. The validation period's days, or its share, are then those of what is left.
    """
    require_timestamps(rows, split.kind)
    times, splits = rows[TIMESTAMP], pl.lit(TRAIN, tables.SPLITS)
    for name in (TEST, VALID):
        if not getattr(split, name):
            continue
        start, setting = _start_of(name, times, split)
        earlier = times.filter(times < start)
        if len(earlier) in (0, len(times)):
            first, last = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" for time in times.sort()[[0, -1]])
            raise RecmillError(
                f"{setting} leaves no {name if len(earlier) else TRAIN} rows: the rows that it splits run from {first} "
                f"to {last} UTC.\nChoose a period that starts between these."
            )
        is_inside = pl.col(TIMESTAMP).is_between(start, times.max())
        times, splits = earlier, pl.when(is_inside).then(pl.lit(name, tables.SPLITS)).otherwise(splits)
    return rows.with_columns(splits.alias(SPLIT))


def _start_of(name: str, times: pl.Series, split: SplitSettings) -> tuple[float, str]:
    """Return the Unix time at which a split starts among these times, and the setting that says so."""
    if moment := getattr(split, f"{name}_from"):
        return datetime.fromisoformat(moment).timestamp(), f"split.{name}_from"
    if days := getattr(split, f"{name}_days"):
        return pl.select(pl.lit(times).max()).item() - days * SECONDS_PER_DAY + 1, f"split.{name}_days"
    # Rows of equal time stay together, in the earlier split.
    return pl.select(pl.lit(times).quantile(1 - getattr(split, name), "lower")).item() + 1, f"split.{name}"
