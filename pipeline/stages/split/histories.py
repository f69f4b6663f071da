"""Order and split the rows of the list tasks, where each row is an event in a user's history."""

import numpy as np
import polars as pl

from pipeline.config.schema import (
    IS_TARGET,
    ITEM_IDX,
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
from pipeline.sorting import sort_by_index
from pipeline.stages import tables
from pipeline.stages.split.assignment import assign_splits, hold_out_latest
from pipeline.stages.split.periods import SECONDS_PER_DAY
from pipeline.stages.split.stage import SplitKind, SplitSettings

# This temporary column holds the number of the user's later rows.
_RECENCY = "recency"
# Decay changes a weight by at most this power of 2, so that it stays positive and finite in float32.
_MAX_HALVINGS = 20


def sort_histories(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by user, then by time, and then by the position in the source's files. A missing time comes first."""
    return sort_by_index(rows, USER_IDX, *(name for name in (TIMESTAMP, NANOSECOND, POSITION) if name in rows.columns))


def split_histories(rows: pl.DataFrame, split: SplitSettings, rng: np.random.Generator) -> pl.DataFrame:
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
            # Only the targets are counted. Any other event shares the split of the target before it.
            counts = pl.col(IS_TARGET).cast(pl.Int64) if IS_TARGET in rows.columns else pl.ones(pl.len(), pl.Int64)
            recency = (counts.cum_sum(reverse=True) - counts).over(USER_IDX)
            rows = sort_histories(rows).with_columns(recency.alias(_RECENCY))
            splits = hold_out_latest(pl.col(_RECENCY), pl.max(_RECENCY).over(USER_IDX) + 1, split)
            return rows.with_columns(splits.alias(SPLIT)).drop(_RECENCY)
        case "time" if TIMESTAMP in rows.columns:
            return assign_splits(rows, split, rng)
        case "time":
            _require_interleaved_users(rows)
            events = rows.select(USER_IDX, ITEM_IDX, (pl.col(POSITION) + 1).alias(TIMESTAMP))
        case _:
            events = rows.select(USER_IDX, ITEM_IDX)
    return rows.with_columns(assign_splits(events, split, rng)[SPLIT])


def decay_weights(rows: pl.DataFrame, half_life_days: float) -> pl.DataFrame:
    """Halve each weight for every half-life before the newest training row.

    The training rows thus owe nothing to the held-out ones. Later rows grow alike, so that a refit ranks them right.
    """
    if TIMESTAMP not in rows.columns or rows[TIMESTAMP].has_nulls():
        raise RecmillError(
            "events.half_life_days needs a time in every row.\nName the column in columns.timestamp, or fill it in."
        )
    age = pl.col(TIMESTAMP).filter(pl.col(SPLIT) == TRAIN).max() - pl.col(TIMESTAMP)
    halvings = (age / (half_life_days * SECONDS_PER_DAY)).clip(-_MAX_HALVINGS, _MAX_HALVINGS)
    return rows.with_columns(pl.col(WEIGHT) * 0.5**halvings)


def choose_validation_kind(rows: pl.DataFrame, is_sequential: bool) -> SplitKind:
    """Return the kind of split that takes validation rows from training as the source has taken its test rows."""
    if is_sequential:
        return "leave-last-out"
    if TIMESTAMP not in rows.columns or rows[TIMESTAMP].has_nulls():
        return "user-ratio"
    time, is_test = pl.col(TIMESTAMP), pl.col(SPLIT) == TEST
    gap = (time.filter(is_test).min() - time.filter(~is_test).max()).alias("gap")
    user_gaps = rows.group_by(USER_IDX).agg(gap)["gap"].drop_nulls()
    if (user_gaps < 0).any() or not (user_gaps > 0).any():
        return "user-ratio"
    return "time" if rows.select(gap).item() >= 0 else "user-time"


def split_off_validation(rows: pl.DataFrame, kind: SplitKind, share: float, rng: np.random.Generator) -> pl.DataFrame:
    """Keep the source's test rows, and hold out a `share` of the others by a split of this `kind`."""
    # The test rows are set aside first, so that their items have no effect on which rows train.
    is_test = pl.col(SPLIT) == TEST
    others = rows.filter(~is_test)
    if kind == "time":
        # Rows of equal time stay together, and the times may be positions that start at 0.
        is_late = pl.col(TIMESTAMP) > pl.col(TIMESTAMP).quantile(1 - share, "lower")
        if others.select(is_late.any()).item():
            splits = pl.when(is_late).then(pl.lit(VALID)).otherwise(pl.lit(TRAIN)).cast(tables.SPLITS)
            return pl.concat([others.with_columns(splits.alias(SPLIT)), rows.filter(is_test)])
        kind = "user-time"
    others = split_histories(others, SplitSettings(kind=kind, valid=share, test=0), rng)
    return pl.concat([others, rows.filter(is_test)])


def _require_all_times_or_none(rows: pl.DataFrame) -> None:
    if TIMESTAMP in rows.columns and (unknown := rows[TIMESTAMP].null_count()):
        raise RecmillError(
            f"A user's last rows cannot be found, because {unknown:,} of the {rows.height:,} rows have no timestamp.\n"
            "Fill them in, or name the column of times in columns.ignore to use the order of the file."
        )


def _require_interleaved_users(rows: pl.DataFrame) -> None:
    """Refuse a file that lists one user after another, since its last rows are not the latest."""
    users = rows.select(USER_IDX, POSITION).sort(POSITION)[USER_IDX]
    if 1 < users.n_unique() == len(users.rle()):
        raise RecmillError(
            "split.kind=time needs timestamps, but the source has none, and it lists one user after another.\n"
            "Add timestamps, or hold out each user's last rows with --set split.kind=user-time."
        )
