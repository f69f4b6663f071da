"""The filter stage: which users, items and rows are kept, as labels or as they are, and their indexes."""

from collections.abc import Callable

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
    RAW_INTERACTIONS,
    RAW_ITEMS,
    RAW_TAGS,
    SAMPLED,
    SEEN,
    SIDES,
    USER_ID,
    USER_IDX,
)
from pipeline.store.stage import Job, Report

Step = Callable[[pl.DataFrame], pl.DataFrame]


def build(job: Job, minimums: Filter, binarize: bool, threshold: float | None) -> Report:
    """`threshold` is None where nothing depends on it. Ready labels are left as they are."""
    rows = tables.read(job, RAW_INTERACTIONS)
    has_ratings = RATING in rows.columns
    is_positive = pl.col(RATING) > (threshold or 0) if has_ratings else pl.col(LABEL) == 1

    kept, dropped = rows, {}
    for reason, setting, step in _steps(job, minimums, is_positive, has_ratings, binarize):
        before, kept = kept.height, step(kept)
        dropped[reason] = before - kept.height
        if kept.is_empty():
            raise RecmillError(f"None of the {rows.height:,} rows is left after {setting}.\nRelax it with --set.")
    if has_ratings and binarize:
        kept = kept.drop(RATING).with_columns(pl.lit(1).alias(LABEL))
    if LABEL in kept.columns:
        kept = kept.with_columns(pl.lit(False).alias(SAMPLED))

    seen = rows.select(USER_ID, ITEM_ID)
    for side in SIDES:
        index = tables.in_id_order(kept.select(side.id).unique(), side.id).with_row_index(side.idx)
        tables.write(job, side.index, index)
        kept, seen = (part.join(index, on=side.id, maintain_order="left").drop(side.id) for part in (kept, seen))
    tables.write(job, OBSERVED, kept.sort(USER_IDX, ITEM_IDX, maintain_order=True))
    tables.write(job, SEEN, seen.sort(USER_IDX, ITEM_IDX).filter(tables.ends_run(USER_IDX, ITEM_IDX)))
    return {"dropped": dropped}


def _steps(
    job: Job, minimums: Filter, is_positive: pl.Expr, has_ratings: bool, binarize: bool
) -> list[tuple[str, str, Step]]:
    """In order: the reason under which a step's rows are counted, its setting, and the step."""
    steps: list[tuple[str, str, Step]] = []

    def at_least(side: str, column: str, setting: str, counted: Step) -> None:
        if minimum := getattr(minimums, setting):
            step: Step = lambda rows: rows.filter(_frequent(counted(rows)[column], minimum))  # noqa: E731
            steps.append((f"{side}_below_{setting}", f"filter.{setting}", step))

    if minimums.listed_items:
        is_listed = _frequent(tables.read(job, RAW_ITEMS)[ITEM_ID], 1)
        steps.append(("item_not_listed", "filter.listed_items", lambda rows: rows.filter(is_listed)))
    at_least("item", ITEM_ID, "min_item_rows", lambda rows: rows)
    at_least("user", USER_ID, "min_rated", lambda rows: rows)
    at_least("user", USER_ID, "min_tagged", lambda _: tables.read(job, RAW_TAGS).unique([USER_ID, ITEM_ID]))
    if has_ratings and binarize:
        steps.append(("rating_not_above_threshold", "labels.threshold", lambda rows: rows.filter(is_positive)))
    at_least("user", USER_ID, "min_positives", lambda rows: rows.filter(is_positive))
    if minimums.k_core:
        counts = pl.lit(True) if has_ratings else is_positive
        steps.append(("outside_k_core", "filter.k_core", lambda rows: k_core(rows, counts, minimums.k_core)))
    return steps


def k_core(rows: pl.DataFrame, counts: pl.Expr, k: int) -> pl.DataFrame:
    """The rows of the largest set of users and items in which each has `k` distinct pairs among those that count."""
    pairs, before = rows.filter(counts).select(USER_ID, ITEM_ID).unique(), None
    while pairs.height != before:
        before, pairs = pairs.height, pairs.filter(_frequent(pairs[side.id], k) for side in SIDES)
    return rows.filter(_frequent(pairs[side.id], 1) for side in SIDES)


def _frequent(ids: pl.Series, minimum: int) -> pl.Expr:
    """True for the users, or items, that stand at least `minimum` times in `ids`."""
    return pl.col(ids.name).is_in(ids.value_counts().filter(pl.col("count") >= minimum)[ids.name].implode())
