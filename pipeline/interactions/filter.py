"""The filter stage: which users and ratings are kept, as labels or as they are, and their indexes."""

import polars as pl

from pipeline import tables
from pipeline.errors import RecmillError
from pipeline.recipe import Filter
from pipeline.schema import (
    ITEM_ID,
    ITEM_IDX,
    LABEL,
    OBSERVED,
    RATING,
    RAW_RATINGS,
    RAW_TAGS,
    SAMPLED,
    SEEN,
    SIDES,
    USER_ID,
    USER_IDX,
)
from pipeline.store.stage import Job, Report


def build(job: Job, minimums: Filter, binarize: bool, threshold: float | None) -> Report:
    """`threshold` is None where nothing depends on it."""
    ratings = tables.read(job, RAW_RATINGS)
    is_positive = pl.lit(True) if threshold is None else pl.col(RATING) > threshold
    steps = {"user_below_min_rated": _active(ratings[USER_ID], minimums.min_rated)}
    if minimums.min_tagged:
        tagged = tables.read(job, RAW_TAGS).unique([USER_ID, ITEM_ID])
        steps["user_below_min_tagged"] = _active(tagged[USER_ID], minimums.min_tagged)
    if binarize:
        steps["rating_not_above_threshold"] = is_positive
    if minimums.min_positives:
        steps["user_below_min_positives"] = _active(ratings.filter(is_positive)[USER_ID], minimums.min_positives)

    kept, dropped = ratings, {}
    for reason, keep in steps.items():
        before, kept = kept.height, kept.filter(keep)
        dropped[reason] = before - kept.height
        if kept.is_empty():
            setting = "labels.threshold" if keep is is_positive else f"filter.{reason.removeprefix('user_below_')}"
            raise RecmillError(f"None of the {ratings.height:,} ratings is left after {setting}.\nLower it with --set.")
    if binarize:
        kept = kept.drop(RATING).with_columns(pl.lit(1).alias(LABEL), pl.lit(False).alias(SAMPLED))

    seen = ratings.select(USER_ID, ITEM_ID)
    for side in SIDES:
        index = tables.in_id_order(kept.select(side.id).unique(), side.id).with_row_index(side.idx)
        tables.write(job, side.index, index)
        kept, seen = (rows.join(index, on=side.id).drop(side.id) for rows in (kept, seen))
    tables.write(job, OBSERVED, kept.sort(USER_IDX, ITEM_IDX))
    tables.write(job, SEEN, seen.sort(USER_IDX, ITEM_IDX))
    return {"dropped": dropped}


def _active(user_of_each_row: pl.Series, minimum: int) -> pl.Expr:
    """True for the users who stand at least `minimum` times in `user_of_each_row`."""
    users = user_of_each_row.value_counts().filter(pl.col("count") >= minimum)[USER_ID]
    return pl.col(USER_ID).is_in(users.implode())
