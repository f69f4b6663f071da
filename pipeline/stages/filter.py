"""The filter stage: which users, items and rows are kept, as labels or as they are, and their indexes."""

from collections.abc import Callable

import polars as pl

from pipeline.config.recipe import Filter
from pipeline.config.schema import (
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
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
    USERS,
    Side,
)
from pipeline.errors import RecmillError
from pipeline.ordering import ends_run, translated
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport

Step = Callable[[pl.DataFrame], pl.DataFrame]


def build(context: BuildContext, minimums: Filter, binarize: bool, threshold: float | None) -> StageReport:
    """`threshold` is None where nothing depends on it. Ready labels are left as they are."""
    rows = tables.read(context, RAW_INTERACTIONS)
    has_ratings = RATING in rows.columns
    is_positive = pl.col(RATING) > (threshold or 0) if has_ratings else pl.col(LABEL) == 1

    kept, dropped = rows, {}
    for reason, setting, step in _steps(context, minimums, is_positive, has_ratings, binarize):
        before, kept = kept.height, step(kept)
        dropped[reason] = before - kept.height
        if kept.is_empty():
            raise RecmillError(f"None of the {rows.height:,} rows is left after {setting}.\nRelax it with --set.")
    if has_ratings and binarize:
        kept = kept.drop(RATING).with_columns(pl.lit(1).alias(LABEL))
    if LABEL in kept.columns:
        kept = kept.with_columns(pl.lit(False).alias(SAMPLED))

    # Indexes keep their order as the gaps between them close, so the rows stay sorted.
    seen = rows.select(USER_IDX, ITEM_IDX).filter(ends_run(USER_IDX, ITEM_IDX))
    for side in SIDES:
        old = kept[side.idx].unique().sort()
        new = pl.int_range(len(old), dtype=pl.Int32, eager=True)
        tables.write(context, side.index, tables.read(context, side.raw_index)[old].with_columns(new.alias(side.idx)))
        kept, seen = (part.with_columns(translated(part[side.idx], old, new)) for part in (kept, seen))
    tables.write(context, OBSERVED, kept)
    tables.write(context, SEEN, seen.drop_nulls())
    return {"dropped": dropped}


def _steps(
    context: BuildContext, minimums: Filter, is_positive: pl.Expr, has_ratings: bool, binarize: bool
) -> list[tuple[str, str, Step]]:
    """In order: the reason under which a step's rows are counted, its setting, and the step."""
    steps: list[tuple[str, str, Step]] = []

    def at_least(side: Side, setting: str, counted: Step) -> None:
        if minimum := getattr(minimums, setting):
            step: Step = lambda rows: rows.filter(_frequent(counted(rows)[side.idx], minimum))  # noqa: E731
            steps.append((f"{side.name}_below_{setting}", f"filter.{setting}", step))

    def with_index(side: Side, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(tables.read(context, side.raw_index), on=side.id)

    if minimums.listed_items:
        is_listed = _frequent(with_index(ITEMS, tables.read(context, RAW_ITEMS, ITEM_ID))[ITEM_IDX], 1)
        steps.append(("item_not_listed", "filter.listed_items", lambda rows: rows.filter(is_listed)))
    at_least(ITEMS, "min_item_rows", lambda rows: rows)
    at_least(USERS, "min_rated", lambda rows: rows)
    at_least(
        USERS, "min_tagged", lambda _: with_index(USERS, tables.read(context, RAW_TAGS, USER_ID, ITEM_ID).unique())
    )
    if has_ratings and binarize:
        steps.append(("rating_not_above_threshold", "labels.threshold", lambda rows: rows.filter(is_positive)))
    at_least(USERS, "min_positives", lambda rows: rows.filter(is_positive))
    if minimums.k_core:
        counts = pl.lit(True) if has_ratings else is_positive
        steps.append(("outside_k_core", "filter.k_core", lambda rows: k_core(rows, counts, minimums.k_core)))
    return steps


def k_core(rows: pl.DataFrame, counts: pl.Expr, k: int) -> pl.DataFrame:
    """The rows of the largest set of users and items in which each has `k` distinct pairs among those that count."""
    pairs, before = rows.filter(counts).select(USER_IDX, ITEM_IDX).unique(), None
    while pairs.height != before:
        before, pairs = pairs.height, pairs.filter(_frequent(pairs[side.idx], k) for side in SIDES)
    return rows.filter(_frequent(pairs[side.idx], 1) for side in SIDES)


def _frequent(ids: pl.Series, minimum: int) -> pl.Expr:
    """True for the users, or items, that stand at least `minimum` times in `ids`."""
    return pl.col(ids.name).is_in(ids.value_counts().filter(pl.col("count") >= minimum)[ids.name].implode())
