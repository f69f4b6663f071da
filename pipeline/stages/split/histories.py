"""Order and split the rows of the list tasks, where each row is an event in a user's history."""

from functools import partial

import numpy as np
import polars as pl

from pipeline.config.schema import (
    IS_TARGET,
    NANOSECOND,
    POSITION,
    SPLIT,
    TEST,
    TIMESTAMP,
    TRAIN,
    USER_IDX,
    VALID,
    WEIGHT,
)
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned
from pipeline.sorting import sort_by_index
from pipeline.stages import tables
from pipeline.stages.split.assignment import assign_splits, hold_out_latest
from pipeline.stages.split.periods import SECONDS_PER_DAY
from pipeline.stages.split.stage import SplitKind, SplitSettings
from pipeline.stages.split.times import SortedTimes, count_without_time

# This temporary column holds the number of the user's later rows.
_RECENCY = "recency"
# Decay changes a weight by at most this power of 2, so that it stays positive and finite in float32.
_MAX_HALVINGS = 20
_IS_TEST = pl.col(SPLIT) == TEST

Rows = Partitioned[pl.DataFrame]


def sort_histories(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by user, then by time, and then by the position in the source's files. A missing time comes first."""
    return sort_by_index(rows, USER_IDX, *(name for name in (TIMESTAMP, NANOSECOND, POSITION) if name in rows.columns))


def split_histories(rows: Rows, split: SplitSettings, rng: np.random.Generator) -> Rows:
    """Return the rows with a `split` column, in any order.

    A split by time treats each row as an event of its own, so that a later repeat leaves the earlier one in training.
    A random split keeps the rows of a pair together, because evaluation never ranks an item of an earlier split.

    Args:
        rows: The positives with their positions, sorted by user and item.
        split: The shares, and any kind but `auto`, `given-test` and `hash`.
        rng: The source of the random order.
    """
    match split.kind:
        case "user-time" | "leave-last-out":
            _require_all_times_or_none(rows)
            return rows.map(partial(_hold_out_latest_targets, split=split))
        case "time" if TIMESTAMP in rows.columns:
            return assign_splits(rows, split, rng)
        case "time":
            _require_interleaved_users(rows)
            timed = rows.map(lambda partition: partition.with_columns((pl.col(POSITION) + 1).alias(TIMESTAMP)))
            return assign_splits(timed, split, rng).map(lambda partition: partition.drop(TIMESTAMP))
        case _:
            return assign_splits(rows, split, rng, by_pair=True)


def _hold_out_latest_targets(rows: pl.DataFrame, split: SplitSettings) -> pl.DataFrame:
    # Only the targets are counted. Any other event shares the split of the target before it.
    counts = pl.col(IS_TARGET).cast(pl.Int64) if IS_TARGET in rows.columns else pl.ones(pl.len(), pl.Int64)
    recency = (counts.cum_sum(reverse=True) - counts).over(USER_IDX)
    rows = sort_histories(rows).with_columns(recency.alias(_RECENCY))
    splits = hold_out_latest(pl.col(_RECENCY), pl.max(_RECENCY).over(USER_IDX) + 1, split)
    return rows.with_columns(splits.alias(SPLIT)).drop(_RECENCY)


def decay_weights(rows: Rows, half_life_days: float) -> Rows:
    """Halve each weight for every half-life before the newest training row.

    The training rows thus owe nothing to the held-out ones. Later rows grow alike, so that a refit ranks them right.
    """
    rows = rows.persist()
    if TIMESTAMP not in rows.columns or count_without_time(rows)[0]:
        raise RecmillError(
            "events.half_life_days needs a time in every row.\nName the column in columns.timestamp, or fill it in."
        )
    newest = pl.concat(rows.map(lambda own: own.filter(pl.col(SPLIT) == TRAIN).select(pl.max(TIMESTAMP)))).max().item()
    age = pl.lit(newest, pl.Int64) - pl.col(TIMESTAMP)
    halvings = (age / (half_life_days * SECONDS_PER_DAY)).clip(-_MAX_HALVINGS, _MAX_HALVINGS)
    return rows.map(lambda partition: partition.with_columns(pl.col(WEIGHT) * 0.5**halvings))


def choose_validation_kind(rows: Rows, is_sequential: bool) -> SplitKind:
    """Return the kind of split that takes validation rows from training as the source has taken its test rows."""
    if is_sequential:
        return "leave-last-out"
    if TIMESTAMP not in rows.columns or count_without_time(rows)[0]:
        return "user-ratio"
    time = pl.col(TIMESTAMP)
    ends = {"first_test": time.filter(_IS_TEST).min(), "last_other": time.filter(~_IS_TEST).max()}
    users = pl.concat(rows.map(lambda partition: partition.group_by(USER_IDX).agg(**ends)))
    user_gaps = (users["first_test"] - users["last_other"]).drop_nulls()
    if (user_gaps < 0).any() or not (user_gaps > 0).any():
        return "user-ratio"
    return "time" if users.select(pl.min("first_test") >= pl.max("last_other")).item() else "user-time"


def split_off_validation(rows: Rows, kind: SplitKind, share: float, rng: np.random.Generator) -> Rows:
    """Keep the source's test rows, and hold out a `share` of the others by a split of this `kind`."""
    # The test rows are set aside first, so that their items have no effect on which rows train.
    others = rows.map(lambda partition: partition.filter(~_IS_TEST))
    split = _hold_out_latest_share(others, share) if kind == "time" else None
    if split is None:
        settings = SplitSettings(kind="user-time" if kind == "time" else kind, valid=share, test=0)
        split = split_histories(others, settings, rng)
    return split.map(lambda own, partition: pl.concat([own, partition.filter(_IS_TEST)]), rows)


def _hold_out_latest_share(rows: Rows, share: float) -> Rows | None:
    """Validate on the latest `share` of the rows, or return None if equal times would leave that none."""
    # Rows of equal time stay together, and the times may be positions that start at 0.
    times = SortedTimes(rows.map(lambda partition: partition.select(TIMESTAMP)))
    last_training = times.quantile(1 - share, len(times))
    if times.count_before(last_training + 1) == len(times):
        return None
    splits = pl.when(pl.col(TIMESTAMP) > last_training).then(pl.lit(VALID)).otherwise(pl.lit(TRAIN))
    return rows.map(lambda partition: partition.with_columns(splits.cast(tables.SPLITS).alias(SPLIT)))


def _require_all_times_or_none(rows: Rows) -> None:
    unknown, total = count_without_time(rows) if TIMESTAMP in rows.columns else (0, 0)
    if unknown:
        raise RecmillError(
            f"A user's last rows cannot be found, because {unknown:,} of the {total:,} rows have no timestamp.\n"
            "Fill them in, or name the column of times in columns.ignore to use the order of the file."
        )


def _require_interleaved_users(rows: Rows) -> None:
    """Refuse a file that lists one user after another, since its last rows are not the latest."""
    ends = {"first": pl.min(POSITION), "last": pl.max(POSITION)}
    users = pl.concat(rows.map(lambda partition: partition.group_by(USER_IDX).agg(**ends))).sort("first")
    if users.height > 1 and (users["first"] > users["last"].shift()).all():
        raise RecmillError(
            "split.kind=time needs timestamps, but the source has none, and it lists one user after another.\n"
            "Add timestamps, or hold out each user's last rows with --set split.kind=user-time."
        )
