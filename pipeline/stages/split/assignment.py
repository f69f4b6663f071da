"""Assign rows to the training, validation or test set, at random or by time."""

import numpy as np
import polars as pl

from pipeline.config.schema import (
    ITEM_IDX,
    NANOSECOND,
    ROW_ID,
    SPLIT,
    TEST,
    TIMESTAMP,
    USER_IDX,
)
from pipeline.errors import RecmillError
from pipeline.sorting import is_last_in_run
from pipeline.stages import tables
from pipeline.stages.split.pair_hash import SPLIT_NAMES
from pipeline.stages.split.stage import TIME_KINDS, SplitSettings

# These temporary columns hold each row's position in a random permutation, and a number that orders it by time.
_RANDOM_RANK, _TIME_ORDER = "random_rank", "time_order"


def assign_splits(rows: pl.DataFrame, split: SplitSettings, rng: np.random.Generator) -> pl.DataFrame:
    """Return the rows with a `split` column, for any kind of split that is random or goes by time.

    Shares are rounded to the nearest row. Each group that is split, such as a user's rows, keeps one for training.
    The rows of one pair at one time, or without times all rows of a pair, count as one and share their split.

    Args:
        rows: The interactions, sorted by user and item. Their order is preserved.
        split: The kind of split and its shares.
        rng: The source of the random order, which also breaks ties in time.
    """
    if split.kind in TIME_KINDS:
        require_timestamps(rows, split.kind)
    if rows.select(is_last_in_run(USER_IDX, ITEM_IDX).all()).item():
        return rows.with_columns(_split_distinct_rows(rows, split, rng))
    # The label is no part of an event. If it were, a held-out pair that training has too would have the other label.
    event = [pl.col(name) for name in (USER_IDX, ITEM_IDX, TIMESTAMP, NANOSECOND) if name in rows.columns]
    if split.kind == "given-test":
        # The source's test rows are never moved. If training has a copy of one, the audit says so.
        event.append(pl.col(SPLIT) == TEST)
    numbered = rows.with_row_index(ROW_ID)
    first_copy = numbered.select(pl.col(ROW_ID).min().over(event)).to_series()
    is_first = first_copy == numbered[ROW_ID]
    splits = _split_distinct_rows(rows.filter(is_first), split, rng)
    return rows.with_columns(splits.gather(is_first.cum_sum().gather(first_copy) - 1))


def _split_distinct_rows(rows: pl.DataFrame, split: SplitSettings, rng: np.random.Generator) -> pl.Series:
    """Return the split of each row. The arguments are those of `assign_splits`."""
    rows = rows.with_columns(pl.Series(_RANDOM_RANK, rng.permutation(rows.height)))
    if split.kind in TIME_KINDS:
        rows = rows.with_columns(_time_order(rows).alias(_TIME_ORDER))
    random_rank = pl.col(_RANDOM_RANK)
    size, user_size = pl.len(), pl.len().over(USER_IDX)
    match split.kind:
        case "global-ratio":
            splits = _split_by_shares(random_rank, size, split)
        case "k-fold":
            start = split.fold * rows.height // split.folds
            end = (split.fold + 1) * rows.height // split.folds
            n_test = end - start if split.test else 0
            n_held_out = pl.min_horizontal(n_test + _round_half_up(size * split.valid), size - 1)
            splits = _split_by_counts((random_rank - start) % rows.height, pl.lit(n_test), n_held_out)
        case "cold-items":
            items = rows[ITEM_IDX].unique().sort()
            item_rank = pl.col(ITEM_IDX).replace_strict(items, pl.Series(rng.permutation(len(items))))
            splits = _split_by_shares(item_rank, pl.lit(len(items)), split)
        case "time":
            # The "max" rank keeps rows with equal timestamps together, in the earlier split.
            splits = _split_by_shares(pl.col(_TIME_ORDER).rank("max", descending=True) - 1, size, split)
            _require_every_split(rows, splits, _split_by_shares(random_rank, size, split))
        case "user-time" | "leave-last-out":
            splits = hold_out_latest(_recency_rank(), user_size, split)
        case "given-test":
            splits = _validation_from_training(split.valid)
        case _:
            splits = _split_by_shares(random_rank.rank("ordinal").over(USER_IDX) - 1, user_size, split)
    return rows.with_columns(splits.alias(SPLIT))[SPLIT]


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


def _split_by_shares(position: pl.Expr, size: pl.Expr, split: SplitSettings) -> pl.Expr:
    """Split a group of `size` members by their 0-based `position`: test first, then validation, then training."""
    n_test = pl.min_horizontal(_round_half_up(size * split.test), size - 1)
    n_held_out = pl.min_horizontal(_round_half_up(size * (split.test + split.valid)), size - 1)
    return _split_by_counts(position, n_test, n_held_out)


def _split_by_counts(position: pl.Expr, n_test: pl.Expr, n_held_out: pl.Expr) -> pl.Expr:
    """Assign positions below `n_test` to test, others below `n_held_out` to validation, and the rest to training."""
    test, valid, train = (pl.lit(name, tables.SPLITS) for name in SPLIT_NAMES)
    return pl.when(position < n_test).then(test).when(position < n_held_out).then(valid).otherwise(train)


def _time_order(rows: pl.DataFrame) -> pl.Expr:
    """Return integers that order the rows by time, at the source's full precision."""
    if NANOSECOND not in rows.columns:
        return pl.col(TIMESTAMP)
    # Nanoseconds since 1970 overflow in 2262, so the seconds are replaced by their ranks.
    return pl.col(TIMESTAMP).rank("dense").cast(pl.Int64) * 10**9 + pl.col(NANOSECOND)


def _recency_rank() -> pl.Expr:
    """Rank each user's rows from the latest, which is 0. Ties are random, because id order would favour some items."""
    return pl.int_range(pl.len()).over(USER_IDX, order_by=[_TIME_ORDER, _RANDOM_RANK], descending=True)


def _validation_from_training(share: float) -> pl.Expr:
    """Keep the source's test rows, and take a share of each user's other rows for validation."""
    is_test = pl.col(SPLIT) == TEST
    position = pl.col(_RANDOM_RANK).rank("ordinal").over(USER_IDX, is_test) - 1
    others = _split_by_shares(position, pl.len().over(USER_IDX, is_test), SplitSettings(valid=share, test=0))
    return pl.when(is_test).then(pl.lit(TEST, tables.SPLITS)).otherwise(others)


def require_timestamps(rows: pl.DataFrame, kind: str) -> None:
    """Raise an error unless the times can order the rows for a split of this kind."""
    time = pl.col(TIMESTAMP)
    if TIMESTAMP not in rows.columns:
        problem = "the source has none"
    elif unknown := rows.filter(time.is_null() | (time <= 0)).height:
        problem = f"{unknown:,} of the {rows.height:,} rows have none, or 0"
    elif rows.select(_time_order(rows).n_unique()).item() == 1:
        problem = "they are all the same"
    elif kind != "time" and _has_one_time_per_user(rows):
        problem = "each user's are all the same"
    else:
        return
    raise RecmillError(
        f"split.kind={kind} needs timestamps, but {problem}.\nFix the timestamps, or choose another split.kind."
    )


def _has_one_time_per_user(rows: pl.DataFrame) -> bool:
    times = (pl.col(name) for name in (TIMESTAMP, NANOSECOND) if name in rows.columns)
    return bool(rows.select(pl.all_horizontal(time == time.first().over(USER_IDX) for time in times).all()).item())


def _require_every_split(rows: pl.DataFrame, splits: pl.Expr, without_ties: pl.Expr) -> None:
    """Raise an error if tied timestamps leave a split empty that would otherwise have rows."""
    found = set(rows.select(splits.unique()).to_series())
    wanted = set(rows.select(without_ties.unique()).to_series())
    if empty := sorted(wanted - found):
        raise RecmillError(
            f"So many rows share a timestamp that split.kind=time leaves no {empty[0]} rows.\n"
            f"Raise split.{empty[0]}, or choose another split.kind."
        )
