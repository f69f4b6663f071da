"""Filter the interactions, turn ratings into positives if asked, and index the users and items that remain."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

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
)
from pipeline.config.task import Task, check_task
from pipeline.errors import RecmillError
from pipeline.sorting import is_last_in_run, map_codes
from pipeline.stages import tables
from pipeline.stages.filter.stage import FilterSettings
from pipeline.store.stage import BuildContext, StageReport


@dataclass(frozen=True)
class Step:
    """A step drops rows because of one setting. The manifest counts them under its `reason`."""

    setting: str
    reason: str
    apply: Callable[[pl.DataFrame], pl.DataFrame]


def build(context: BuildContext, task: Task, filter: FilterSettings, labels: Mapping[str, Any]) -> StageReport:
    """Write the kept interactions, the seen pairs and the user and item indexes.

    Args:
        context: The stage's inputs and output folder.
        task: The recipe's task, which the source's columns must suit.
        filter: The recipe's section.
        labels: `enabled`, after the task has overridden it, and `threshold`, which is None if it is unused.
            Neither affects a source that has labels already.
    """
    rows = tables.read(context, RAW_INTERACTIONS)
    has_ratings = RATING in rows.columns
    check_task(task, has_ratings)

    kept, dropped = rows, {}
    for step in _steps(context, filter, labels, has_ratings):
        remaining = step.apply(kept)
        if remaining.is_empty():
            raise RecmillError(f"None of the {rows.height:,} rows is left after {step.setting}.\nRelax it with --set.")
        dropped[step.reason] = kept.height - remaining.height
        kept = remaining
    if has_ratings and labels["enabled"]:
        kept = kept.drop(RATING).with_columns(pl.lit(1).alias(LABEL))
    if LABEL in kept.columns:
        kept = kept.with_columns(pl.lit(False).alias(SAMPLED))

    # Renumbering preserves the order of the indexes, so the rows stay sorted.
    seen = rows.select(USER_IDX, ITEM_IDX).filter(is_last_in_run(USER_IDX, ITEM_IDX))
    for side in SIDES:
        old = kept[side.idx].unique().sort()
        new = pl.int_range(len(old), dtype=pl.Int32, eager=True)
        tables.write(context, side.index, tables.read(context, side.raw_index)[old].with_columns(new.alias(side.idx)))
        kept = kept.with_columns(map_codes(kept[side.idx], old, new))
        seen = seen.with_columns(map_codes(seen[side.idx], old, new))
    tables.write(context, OBSERVED, kept)
    tables.write(context, SEEN, seen.drop_nulls())
    return {"dropped": dropped}


def _steps(
    context: BuildContext, filter: FilterSettings, labels: Mapping[str, Any], has_ratings: bool
) -> Iterator[Step]:
    """Yield the steps that the settings turn on, in the order in which they run."""
    is_positive = pl.col(RATING) > (labels["threshold"] or 0) if has_ratings else pl.col(LABEL) == 1
    if filter.listed_items:
        items = tables.read(context, RAW_ITEMS, ITEM_ID).join(tables.read(context, ITEMS.raw_index), on=ITEM_ID)
        yield Step("filter.listed_items", "item_not_listed", partial(keep_listed_items, items=items))
    if filter.min_item_rows:
        keep = partial(keep_popular_items, min_item_rows=filter.min_item_rows)
        yield Step("filter.min_item_rows", "item_below_min_item_rows", keep)
    if filter.min_rated:
        yield Step("filter.min_rated", "user_below_min_rated", partial(keep_active_users, min_rated=filter.min_rated))
    if filter.min_tagged:
        tags = tables.read(context, RAW_TAGS, USER_ID, ITEM_ID).join(tables.read(context, USERS.raw_index), on=USER_ID)
        keep = partial(keep_tagging_users, tags=tags, min_tagged=filter.min_tagged)
        yield Step("filter.min_tagged", "user_below_min_tagged", keep)
    if has_ratings and labels["enabled"]:
        keep = partial(keep_high_ratings, threshold=labels["threshold"])
        yield Step("labels.threshold", "rating_not_above_threshold", keep)
    if filter.min_positives:
        keep = partial(keep_users_with_positives, is_positive=is_positive, min_positives=filter.min_positives)
        yield Step("filter.min_positives", "user_below_min_positives", keep)
    if filter.k_core:
        is_edge = pl.lit(True) if has_ratings else is_positive
        yield Step("filter.k_core", "outside_k_core", partial(keep_k_core, is_edge=is_edge, k_core=filter.k_core))


def keep_listed_items(rows: pl.DataFrame, items: pl.DataFrame) -> pl.DataFrame:
    """Drop the rows whose item is not in `items`."""
    return rows.filter(_occurs_at_least(items[ITEM_IDX], 1))


def keep_popular_items(rows: pl.DataFrame, min_item_rows: int) -> pl.DataFrame:
    """Drop the items with fewer than `min_item_rows` rows."""
    return rows.filter(_occurs_at_least(rows[ITEM_IDX], min_item_rows))


def keep_active_users(rows: pl.DataFrame, min_rated: int) -> pl.DataFrame:
    """Drop the users with fewer than `min_rated` rows."""
    return rows.filter(_occurs_at_least(rows[USER_IDX], min_rated))


def keep_tagging_users(rows: pl.DataFrame, tags: pl.DataFrame, min_tagged: int) -> pl.DataFrame:
    """Drop the users who tagged fewer than `min_tagged` distinct items."""
    tagged_pairs = tags.select(USER_IDX, ITEM_ID).unique()
    return rows.filter(_occurs_at_least(tagged_pairs[USER_IDX], min_tagged))


def keep_high_ratings(rows: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Drop the rows whose rating is not above `threshold`."""
    return rows.filter(pl.col(RATING) > threshold)


def keep_users_with_positives(rows: pl.DataFrame, is_positive: pl.Expr, min_positives: int) -> pl.DataFrame:
    """Drop the users with fewer than `min_positives` positive rows."""
    return rows.filter(_occurs_at_least(rows.filter(is_positive)[USER_IDX], min_positives))


def keep_k_core(rows: pl.DataFrame, is_edge: pl.Expr, k_core: int) -> pl.DataFrame:
    """Keep the largest set of users and items in which each has at least `k_core` distinct neighbours.

    Args:
        rows: The interactions.
        is_edge: Selects the rows that count as edges of the graph. Other rows stay if their user and item do.
        k_core: The minimum degree.
    """
    edges = rows.filter(is_edge).select(USER_IDX, ITEM_IDX).unique()
    previous_count = None
    while edges.height != previous_count:
        previous_count = edges.height
        edges = edges.filter(_occurs_at_least(edges[side.idx], k_core) for side in SIDES)
    return rows.filter(_occurs_at_least(edges[side.idx], 1) for side in SIDES)


def _occurs_at_least(indexes: pl.Series, minimum: int) -> pl.Expr:
    """Select the rows whose user, or item, occurs at least `minimum` times in `indexes`."""
    frequent = indexes.value_counts().filter(pl.col("count") >= minimum)[indexes.name]
    return pl.col(indexes.name).is_in(frequent.implode())
