"""Answer questions about the times of all rows, such as their quantiles, without holding them in memory."""

import polars as pl

from pipeline.config.schema import NANOSECOND, TIMESTAMP, USER_IDX
from pipeline.errors import RecmillError
from pipeline.partitioned import COUNT, Partitioned, count_by

# A time is its seconds, followed by its nanoseconds if the rows have them.
Time = tuple[int, ...]
# The times are counted in buckets of this many seconds, and only a bucket that is asked about is counted exactly.
_BUCKET_SECONDS = 4096
_BUCKET = pl.col(TIMESTAMP) // _BUCKET_SECONDS


class SortedTimes:
    """Acts as the sorted list of all the times in `times`, which has TIMESTAMP, perhaps NANOSECOND, and no null."""

    def __init__(self, times: Partitioned[pl.DataFrame]) -> None:
        self._times = times.persist()
        self._buckets = count_by(self._times.map(lambda rows: rows.select(_BUCKET)), TIMESTAMP).sort(TIMESTAMP)
        self._counts: dict[int, pl.DataFrame] = {}

    def __len__(self) -> int:
        return int(self._buckets[COUNT].sum())

    def __getitem__(self, rank: int) -> Time:
        """Return the time that has `rank` others before it."""
        bucket = self._buckets[TIMESTAMP][self._buckets[COUNT].cum_sum().search_sorted(rank, "right")]
        counts, rank = self._counts_in(bucket), rank - self._count_before_bucket(bucket)
        return counts.drop(COUNT).row(counts[COUNT].cum_sum().search_sorted(rank, "right"))

    def count_before(self, seconds: float) -> int:
        """Return the number of times whose TIMESTAMP is below `seconds`."""
        bucket = int(seconds // _BUCKET_SECONDS)
        earlier = self._counts_in(bucket).filter(pl.col(TIMESTAMP) < seconds)
        return self._count_before_bucket(bucket) + int(earlier[COUNT].sum())

    def quantile(self, share: float, count: int) -> int:
        """Return the seconds of a quantile of the first `count` times. Of two neighbours, it is the lower."""
        return self[int((count - 1) * share)][0]

    def _count_before_bucket(self, bucket: int) -> int:
        return int(self._buckets.filter(pl.col(TIMESTAMP) < bucket)[COUNT].sum())

    def _counts_in(self, bucket: int) -> pl.DataFrame:
        if bucket not in self._counts:
            first, names = bucket * _BUCKET_SECONDS, self._times.columns
            is_inside = pl.col(TIMESTAMP).is_between(first, first + _BUCKET_SECONDS, closed="left")
            self._counts[bucket] = count_by(self._times.map(lambda rows: rows.filter(is_inside)), *names).sort(names)
        return self._counts[bucket]


def time_columns(rows: pl.DataFrame | Partitioned[pl.DataFrame]) -> list[str]:
    """Return the names of the columns that hold the rows' time, with the coarser one first."""
    return [name for name in (TIMESTAMP, NANOSECOND) if name in rows.columns]


def is_later_than(time: Time) -> pl.Expr:
    """Select the rows that are later than `time`."""
    is_later = pl.col(TIMESTAMP) > time[0]
    return is_later | ((pl.col(TIMESTAMP) == time[0]) & (pl.col(NANOSECOND) > time[1])) if time[1:] else is_later


def count_without_time(rows: Partitioned[pl.DataFrame]) -> tuple[int, int]:
    """Return the number of rows whose TIMESTAMP is null, and the number of all rows."""
    counts = list(rows.map(lambda partition: (partition[TIMESTAMP].null_count(), partition.height)))
    return sum(unknown for unknown, _ in counts), sum(height for _, height in counts)


def has_latest_period(rows: Partitioned[pl.DataFrame]) -> bool:
    """Return whether most rows have a time, and not all the same one."""
    if TIMESTAMP not in rows.columns:
        return False
    found = pl.concat(rows.map(lambda partition: _describe_times(partition.select(TIMESTAMP))))
    return 2 * found["known"].sum() > found["rows"].sum() and not _is_constant(found, TIMESTAMP)


def require_timestamps(rows: Partitioned[pl.DataFrame], kind: str) -> None:
    """Raise an error unless the times can order the rows for a split of this kind."""
    problem = _find_problem(rows, kind != "time") if TIMESTAMP in rows.columns else "the source has none"
    if problem:
        raise RecmillError(
            f"split.kind={kind} needs timestamps, but {problem}.\nFix the timestamps, or choose another split.kind."
        )


def _find_problem(rows: Partitioned[pl.DataFrame], is_per_user: bool) -> str | None:
    found = pl.concat(rows.map(_describe_times))
    total = int(found["rows"].sum())
    if unknown := total - int(found["known"].sum()):
        return f"{unknown:,} of the {total:,} rows have none, or 0"
    if total and all(_is_constant(found, name) for name in (TIMESTAMP, NANOSECOND) if name in rows.columns):
        return "they are all the same"
    if is_per_user and all(rows.map(_has_one_time_per_user)):
        return "each user's are all the same"
    return None


def _describe_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one row with the numbers of rows and of known times, and the range of each column of those times."""
    known = rows.select(time_columns(rows)).filter(pl.col(TIMESTAMP) > 0)
    ends = pl.all().min().name.prefix("min "), pl.all().max().name.prefix("max ")
    return known.select(*ends, rows=pl.lit(rows.height, pl.Int64), known=pl.lit(known.height, pl.Int64))


def _is_constant(descriptions: pl.DataFrame, column: str) -> bool:
    return descriptions[f"min {column}"].min() == descriptions[f"max {column}"].max()


def _has_one_time_per_user(rows: pl.DataFrame) -> bool:
    times = map(pl.col, time_columns(rows))
    return bool(rows.select(pl.all_horizontal(time == time.first().over(USER_IDX) for time in times).all()).item())
