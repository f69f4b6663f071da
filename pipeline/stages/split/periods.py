"""Hold out the rows from a date on, or those of the latest days."""

from datetime import UTC, datetime

import polars as pl

from pipeline.config.schema import SPLIT, TEST, TIMESTAMP, TRAIN, VALID
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned
from pipeline.stages import tables
from pipeline.stages.split.stage import SplitSettings
from pipeline.stages.split.times import SortedTimes, require_timestamps

SECONDS_PER_DAY = 86_400
# Under split.kind=latest, a split has this many days, or more if they have fewer than this many rows. A week has each
# weekday once, and the rows are enough to tell a broken model from a sound one.
LATEST_DAYS, MIN_LATEST_ROWS = 7, 1000


def split_by_periods(rows: Partitioned[pl.DataFrame], split: SplitSettings) -> Partitioned[pl.DataFrame]:
    """Return the rows in the same order, with a `split` column. Under `latest`, they must have a latest period.

    The test period is set aside first. The validation period's days, or its share, are then those of what is left.
    """
    # A few rows without a time count as the oldest under `latest`, and do not stop a nightly run.
    if split.kind != "latest":
        require_timestamps(rows, split.kind)
    times = SortedTimes(rows.map(lambda partition: partition.select(TIMESTAMP).filter(pl.col(TIMESTAMP) > 0)))
    # The times that are left to split are the first `count`.
    count, splits = len(times), pl.lit(TRAIN, tables.SPLITS)
    for name in (TEST, VALID):
        if not getattr(split, name):
            continue
        [newest] = times[count - 1]
        start, setting = _start_of(name, times, count, split)
        earlier = min(times.count_before(start), count)
        if earlier in (0, count):
            first, last = (f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" for time in (*times[0], newest))
            raise RecmillError(
                f"{setting} leaves no {name if earlier else TRAIN} rows: the rows that it splits run from {first} "
                f"to {last} UTC.\nChoose a period that starts between these."
            )
        is_inside = pl.col(TIMESTAMP).is_between(start, newest)
        count, splits = earlier, pl.when(is_inside).then(pl.lit(name, tables.SPLITS)).otherwise(splits)
    return rows.map(lambda partition: partition.with_columns(splits.alias(SPLIT)))


def _start_of(name: str, times: SortedTimes, count: int, split: SplitSettings) -> tuple[float, str]:
    """Return the Unix time at which a split starts among the first `count` times, and the setting that says so."""
    [newest] = times[count - 1]
    if moment := getattr(split, f"{name}_from"):
        return datetime.fromisoformat(moment).timestamp(), f"split.{name}_from"
    if days := getattr(split, f"{name}_days"):
        return newest - days * SECONDS_PER_DAY + 1, f"split.{name}_days"
    # Rows of equal time stay together, in the earlier split.
    start = times.quantile(1 - getattr(split, name), count) + 1
    if split.kind != "latest":
        return start, f"split.{name}"
    wanted = min(newest - LATEST_DAYS * SECONDS_PER_DAY + 1, *times[max(0, count - MIN_LATEST_ROWS)])
    # The share is a limit, which only the rows of the newest time may pass.
    return min(max(wanted, start), newest), "split.kind=latest"
