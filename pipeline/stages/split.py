"""The split stage: training, validation and test rows."""

import numpy as np
import polars as pl

from pipeline.config.recipe import TIME_KINDS, Split
from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    OBSERVED,
    REPEAT,
    ROW_ID,
    SPLIT,
    TEST,
    TIMESTAMP,
    USER_IDX,
)
from pipeline.errors import RecmillError
from pipeline.stages import tables
from pipeline.stages.pair_hash import SPLIT_NAMES, PairHash
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport

# A row's place in a random order.
_LOT = "lot"


def build(context: BuildContext, split: Split, seed: int) -> StageReport:
    rows, kind = tables.read(context, OBSERVED), str(split.kind)
    if kind == "auto":
        kind = "given" if SPLIT in rows.columns else "user-ratio"
    if kind == "hash":
        positions = PairHash.of_indexes(context, split, seed).splits(rows[USER_IDX], rows[ITEM_IDX])
        rows = rows.with_columns(pl.Series(SPLIT, SPLIT_NAMES, tables.SPLITS).gather(positions))
    elif kind != "given":
        rows = assign_splits(rows, split, generator(seed, "split"))
    tables.write(context, INTERACTIONS, rows.with_columns(pl.lit(1).alias(REPEAT)).with_row_index(ROW_ID))
    return {"split": {"kind": kind}}


def assign_splits(rows: pl.DataFrame, split: Split, rng: np.random.Generator) -> pl.DataFrame:
    """Shares are rounded to the nearest row. One row of whatever is shared out always trains."""
    if split.kind in TIME_KINDS:
        _require_times(rows, split.kind)
    rows = rows.with_columns(pl.Series(_LOT, rng.permutation(rows.height)))
    lot, size, of_user = pl.col(_LOT), pl.len(), pl.len().over(USER_IDX)
    match split.kind:
        case "global-ratio":
            splits = _by_shares(lot, size, split)
        case "k-fold":
            start, end = (fold * rows.height // split.folds for fold in (split.fold, split.fold + 1))
            held_out = pl.min_horizontal(end - start + _rounded(size * split.valid), size - 1)
            splits = _by_counts((lot - start) % rows.height, pl.lit(end - start), held_out)
        case "cold-items":
            items = rows[ITEM_IDX].unique().sort()
            item_lot = pl.col(ITEM_IDX).replace_strict(items, pl.Series(rng.permutation(len(items))))
            splits = _by_shares(item_lot, pl.lit(len(items)), split)
        case "time":
            # Rows of one moment stay together, in the earlier split.
            splits = _by_shares(pl.col(TIMESTAMP).rank("max", descending=True) - 1, size, split)
            _require_every_split(rows, splits, _by_shares(lot, size, split))
        case "user-time":
            splits = _by_shares(_later_rows_of_user(), of_user, split)
        case "leave-last-out":
            tested, held_out = (pl.min_horizontal(count, of_user - 1) for count in (1, 1 + (split.valid > 0)))
            splits = _by_counts(_later_rows_of_user(), tested, held_out)
        case "given-test":
            splits = _validation_from_training(rows, split.valid)
        case _:
            splits = _by_shares(lot.rank("ordinal").over(USER_IDX) - 1, of_user, split)
    return rows.with_columns(splits.alias(SPLIT)).drop(_LOT)


def _rounded(amount: pl.Expr) -> pl.Expr:
    return (amount + 0.5).floor()


def _by_shares(position: pl.Expr, size: pl.Expr, split: Split) -> pl.Expr:
    shares = (split.test, split.test + split.valid)
    return _by_counts(position, *(pl.min_horizontal(_rounded(size * share), size - 1) for share in shares))


def _by_counts(position: pl.Expr, tested: pl.Expr, held_out: pl.Expr) -> pl.Expr:
    test, valid, train = (pl.lit(name, tables.SPLITS) for name in SPLIT_NAMES)
    return pl.when(position < tested).then(test).when(position < held_out).then(valid).otherwise(train)


def _later_rows_of_user() -> pl.Expr:
    """Rows of one moment stand in random order, since that of the ids would favour some items."""
    return pl.int_range(pl.len()).over(USER_IDX, order_by=[TIMESTAMP, _LOT], descending=True)


def _validation_from_training(rows: pl.DataFrame, share: float) -> pl.Expr:
    if SPLIT not in rows.columns:
        raise RecmillError("split.kind=given-test needs a split column.\nAdd one, or choose another kind.")
    is_test = pl.col(SPLIT) == TEST
    position = pl.col(_LOT).rank("ordinal").over(USER_IDX, is_test) - 1
    others = _by_shares(position, pl.len().over(USER_IDX, is_test), Split(valid=share, test=0))
    return pl.when(is_test).then(pl.lit(TEST, tables.SPLITS)).otherwise(others)


def _require_times(rows: pl.DataFrame, kind: str) -> None:
    time = pl.col(TIMESTAMP)
    if TIMESTAMP not in rows.columns:
        fault = "the source has none"
    elif unknown := rows.filter(time.is_null() | (time <= 0)).height:
        fault = f"{unknown:,} of the {rows.height:,} rows have none, or 0"
    elif rows[TIMESTAMP].n_unique() == 1:
        fault = "they are all the same"
    elif kind != "time" and rows.select((time == time.first().over(USER_IDX)).all()).item():
        fault = "each user's are all the same"
    else:
        return
    raise RecmillError(f"split.kind={kind} needs timestamps, but {fault}.\nMend them, or choose another split.kind.")


def _require_every_split(rows: pl.DataFrame, splits: pl.Expr, without_ties: pl.Expr) -> None:
    found, wanted = (set(rows.select(each.unique()).to_series()) for each in (splits, without_ties))
    if empty := sorted(wanted - found):
        raise RecmillError(
            f"So many rows share a timestamp that split.kind=time leaves no {empty[0]} rows.\n"
            f"Raise split.{empty[0]}, or choose another split.kind."
        )
