"""Assign rows to the training, validation or test set, at random or by time."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import (
    ITEM_IDX,
    ROW_ID,
    SPLIT,
    TEST,
    USER_IDX,
    VALID,
)
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned, count_by
from pipeline.sorting import is_last_in_run
from pipeline.stages import tables
from pipeline.stages.split.pair_hash import SPLIT_NAMES
from pipeline.stages.split.stage import TIME_KINDS, SplitSettings
from pipeline.stages.split.times import SortedTimes, is_later_than, require_timestamps, time_columns

# These temporary columns hold each event's place in a random permutation of all events, and in the group that is split.
_RANDOM_RANK, _POSITION = "random_rank", "position_in_group"


def assign_splits(
    rows: Partitioned[pl.DataFrame], split: SplitSettings, rng: np.random.Generator, by_pair: bool = False
) -> Partitioned[pl.DataFrame]:
    """Return the rows with a `split` column, for any kind of split that is random or goes by time.

    Shares are rounded to the nearest row. Each group that is split, such as a user's rows, keeps one for training.
    The rows of one pair at one time, or without times all rows of a pair, count as one and share their split.

    Args:
        rows: The interactions, sorted by user and item. Their order is preserved.
        split: The kind of split and its shares.
        rng: The source of the random order, which also breaks ties in time.
        by_pair: Whether all rows of a pair count as one, whatever their times. The kind must not go by time.
    """
    if split.kind in TIME_KINDS:
        require_timestamps(rows, split.kind)
    events = rows.map(partial(_find_events, kind=split.kind, by_pair=by_pair))
    if split.kind == "time":
        splits = _split_at_times(
            SortedTimes(events.map(lambda own: own.distinct.select(time_columns(own.rows)))), split
        )
        return rows.map(lambda partition: partition.with_columns(splits.alias(SPLIT)))

    heights = list(events.map(lambda own: own.distinct.height))
    # One permutation of all events is the only thing here whose memory grows with the rows, so its type is small.
    ranks = np.arange(sum(heights), dtype=np.min_scalar_type(sum(heights)))
    rng.shuffle(ranks)
    rule = _choose_rule(rows, len(ranks), split, rng)
    ranks_of_partitions = Partitioned[np.ndarray](np.split(ranks, np.cumsum(heights[:-1])))
    return events.map(partial(_apply_rule, *rule), ranks_of_partitions)


@dataclass(frozen=True)
class _Events:
    """Holds a partition's rows, the `distinct` ones among them, and each row's index among those unless all are."""

    rows: pl.DataFrame
    distinct: pl.DataFrame
    indexes: pl.Series | None = None


def _find_events(rows: pl.DataFrame, kind: str, by_pair: bool) -> _Events:
    # The label is no part of an event. If it were, a held-out pair that training has too would have the other label.
    event = [pl.col(name) for name in (USER_IDX, ITEM_IDX, *(() if by_pair else time_columns(rows)))]
    if kind == "given-test":
        # The source's test rows are never moved. If training has a copy of one, the audit says so.
        event.append(pl.col(SPLIT) == TEST)
    is_last = is_last_in_run(USER_IDX, ITEM_IDX)
    # Only the rows of a repeated pair can be copies, and they are usually few.
    repeated = rows.with_row_index(ROW_ID).filter(~(is_last & is_last.shift(fill_value=True)))
    if repeated.is_empty():
        return _Events(rows, rows)
    numbers = pl.int_range(rows.height, dtype=pl.UInt32, eager=True)
    first_copy = numbers.clone().scatter(repeated[ROW_ID], repeated.select(pl.min(ROW_ID).over(event)).to_series())
    is_first = first_copy == numbers
    return _Events(rows, rows.filter(is_first), is_first.cum_sum().gather(first_copy) - 1)


def _apply_rule(position: pl.Expr, rule: pl.Expr, events: _Events, ranks: NDArray[np.unsignedinteger]) -> pl.DataFrame:
    """Return the partition's rows with the split that `rule` gives their events, which have these random ranks."""
    distinct = events.distinct.with_columns(pl.Series(_RANDOM_RANK, ranks, pl.Int64))
    splits = distinct.with_columns(position.alias(_POSITION)).with_columns(rule.alias(SPLIT))[SPLIT]
    return events.rows.with_columns(splits if events.indexes is None else splits.gather(events.indexes))


def _choose_rule(
    rows: Partitioned[pl.DataFrame], n_events: int, split: SplitSettings, rng: np.random.Generator
) -> tuple[pl.Expr, pl.Expr]:
    """Return the expressions for an event's _POSITION and then its split. They need only its own user's events."""
    position = pl.col(_POSITION)
    random_rank, size, user_size = pl.col(_RANDOM_RANK), pl.lit(n_events, pl.Int64), pl.len().over(USER_IDX)
    match split.kind:
        case "global-ratio":
            return random_rank, _split_by_shares(position, size, split)
        case "k-fold":
            start = split.fold * n_events // split.folds
            end = (split.fold + 1) * n_events // split.folds
            n_test = end - start if split.test else 0
            n_held_out = pl.min_horizontal(n_test + _round_half_up(size * split.valid), size - 1)
            return (random_rank - start) % n_events, _split_by_counts(position, pl.lit(n_test), n_held_out)
        case "cold-items":
            items = count_by(rows, ITEM_IDX)[ITEM_IDX].sort()
            item_rank = pl.col(ITEM_IDX).replace_strict(items, pl.Series(rng.permutation(len(items))))
            return item_rank, _split_by_shares(position, pl.lit(len(items)), split)
        case "user-time" | "leave-last-out":
            return _recency_rank(time_columns(rows)), hold_out_latest(position, user_size, split)
        case "given-test":
            return _validation_from_training(split.valid)
        case _:
            return random_rank.rank("ordinal").over(USER_IDX) - 1, _split_by_shares(position, user_size, split)


def _split_at_times(times: SortedTimes, split: SplitSettings) -> pl.Expr:
    """Hold out the latest shares of the events that have these `times`. Equal times stay in the earlier split."""
    size = len(times)
    n_test, n_held_out = pl.select(*_counts_of_shares(pl.lit(size, pl.Int64), split)).cast(pl.Int64).row(0)
    newest, before_test, before_valid = (times[size - 1 - count] for count in (0, n_test, n_held_out))
    for name, is_emptied in (
        (TEST, n_test and before_test == newest),
        (VALID, n_held_out > n_test and before_valid == before_test),
    ):
        if is_emptied:
            raise RecmillError(
                f"So many rows share a timestamp that split.kind=time leaves no {name} rows.\n"
                f"Raise split.{name}, or choose another split.kind."
            )
    return _split_where(is_later_than(before_test), is_later_than(before_valid))


def hold_out_latest(recency: pl.Expr, user_size: pl.Expr, split: SplitSettings) -> pl.Expr:
    """Hold out each user's latest rows, as `user-time` or `leave-last-out` does. `recency` is 0 for the last row."""
    if split.kind == "user-time":
        return _split_by_shares(recency, user_size, split)
    n_test, n_valid = int(split.test > 0), int(split.valid > 0)
    return _split_by_counts(
        recency, pl.min_horizontal(n_test, user_size - 1), pl.min_horizontal(n_test + n_valid, user_size - 1)
    )


def _round_half_up(amount: pl.Expr) -> pl.Expr:
    return (amount + 0.5).floor()


def _counts_of_shares(size: pl.Expr, split: SplitSettings) -> tuple[pl.Expr, pl.Expr]:
    """Return how many of a group's `size` members are tested, and how many are held out in all."""
    n_test = pl.min_horizontal(_round_half_up(size * split.test), size - 1)
    n_held_out = pl.min_horizontal(_round_half_up(size * (split.test + split.valid)), size - 1)
    return n_test.alias("n_test"), n_held_out.alias("n_held_out")


def _split_by_shares(position: pl.Expr, size: pl.Expr, split: SplitSettings) -> pl.Expr:
    """Split a group of `size` members by their 0-based `position`: test first, then validation, then training."""
    return _split_by_counts(position, *_counts_of_shares(size, split))


def _split_by_counts(position: pl.Expr, n_test: pl.Expr, n_held_out: pl.Expr) -> pl.Expr:
    """Assign positions below `n_test` to test, others below `n_held_out` to validation, and the rest to training."""
    return _split_where(position < n_test, position < n_held_out)


def _split_where(is_test: pl.Expr, is_held_out: pl.Expr) -> pl.Expr:
    test, valid, train = (pl.lit(name, tables.SPLITS) for name in SPLIT_NAMES)
    return pl.when(is_test).then(test).when(is_held_out).then(valid).otherwise(train)


def _recency_rank(times: list[str]) -> pl.Expr:
    """Rank each user's rows from the latest, which is 0. Ties are random, because id order would favour some items."""
    return pl.int_range(pl.len()).over(USER_IDX, order_by=[*times, _RANDOM_RANK], descending=True)


def _validation_from_training(share: float) -> tuple[pl.Expr, pl.Expr]:
    """Keep the source's test rows, and take a share of each user's other rows for validation."""
    is_test = pl.col(SPLIT) == TEST
    position = pl.col(_RANDOM_RANK).rank("ordinal").over(USER_IDX, is_test) - 1
    others = _split_by_shares(pl.col(_POSITION), pl.len().over(USER_IDX, is_test), SplitSettings(valid=share, test=0))
    return position, pl.when(is_test).then(pl.lit(TEST, tables.SPLITS)).otherwise(others)
