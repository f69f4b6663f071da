"""Hold out the rows from a date on, or those of the latest days."""

from datetime import UTC, datetime

import polars as pl

from pipeline.config.schema import SPLIT, TEST, TIMESTAMP, TRAIN, VALID
from pipeline.errors import RecmillError
from pipeline.stages import tables
from pipeline.stages.split.assignment import require_timestamps
from pipeline.stages.split.stage import SplitSettings

SECONDS_PER_DAY = 86_400
# Under split.kind=latest, a split has this many days, or more if they have fewer than this many rows. A week has each
# weekday once, and the rows are enough to tell a broken model from a sound one.
LATEST_DAYS, MIN_LATEST_ROWS = 7, 1000


def has_latest_period(rows: pl.DataFrame) -> bool:
    """Return whether most rows have a time, and not all the same one."""
    if TIMESTAMP not in rows.columns:
        return False
    times = _known_times(rows)
    return 2 * len(times) > rows.height and times.n_unique() > 1


def split_by_periods(rows: pl.DataFrame, split: SplitSettings) -> pl.DataFrame:
    """Return the rows in the same order, with a `split` column.

    The test period is set aside first. The validation period's days, or its share, are then those of what is left.
    """
    # A few rows without a time count as the oldest under `latest`, and do not stop a nightly run.
    if not (split.kind == "latest" and has_latest_period(rows)):
        require_timestamps(rows, split.kind)
    times, splits = _known_times(rows), pl.lit(TRAIN, tables.SPLITS)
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


def _known_times(rows: pl.DataFrame) -> pl.Series:
    return rows[TIMESTAMP].filter(rows[TIMESTAMP] > 0)


def _start_of(name: str, times: pl.Series, split: SplitSettings) -> tuple[float, str]:
    """Return the Unix time at which a split starts among these times, and the setting that says so."""
    if moment := getattr(split, f"{name}_from"):
        return datetime.fromisoformat(moment).timestamp(), f"split.{name}_from"
    if days := getattr(split, f"{name}_days"):
        return pl.select(pl.lit(times).max()).item() - days * SECONDS_PER_DAY + 1, f"split.{name}_days"
    # Rows of equal time stay together, in the earlier split.
    start = pl.select(pl.lit(times).quantile(1 - getattr(split, name), "lower")).item() + 1
    if split.kind != "latest":
        return start, f"split.{name}"
    latest = times.top_k(MIN_LATEST_ROWS).sort()
    wanted = min(latest[-1] - LATEST_DAYS * SECONDS_PER_DAY + 1, latest[0])
    # The share is a limit, which only the rows of the newest time may pass.
    return min(max(wanted, start), latest[-1]), "split.kind=latest"
