"""Filter the interactions, turn ratings into positives if asked, and index the users and items that remain."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from pipeline.config.events import EventSettings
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
from pipeline.config.task import Task, check_task, predicts_lists
from pipeline.errors import RecmillError
from pipeline.sorting import is_last_in_run, map_codes, sort_by_id
from pipeline.stages import tables
from pipeline.stages.filter.events import weigh_events
from pipeline.stages.filter.losses import Loss, Losses
from pipeline.stages.filter.stage import FilterSettings, threshold_below
from pipeline.stages.id_mismatch import find_mismatch
from pipeline.store.stage import BuildContext, StageReport


@dataclass(frozen=True)
class Step:
    """A step drops rows because of one setting. The manifest counts them under its `reason`.

    Under the list tasks, an item that has lost its rows stays in the catalogue unless the step `drops_items`.
    """

    setting: str
    reason: str
    apply: Callable[[pl.DataFrame], pl.DataFrame]
    drops_items: bool = False


def build(
    context: BuildContext,
    task: Task,
    filter: FilterSettings,
    labels: Mapping[str, Any],
    events: EventSettings | None = None,
) -> StageReport:
    """Write the kept interactions, the seen pairs and the user and item indexes.

    Args:
        context: The stage's inputs and output folder.
        task: The recipe's task, which the source's columns must suit.
        filter: The recipe's section.
        labels: `enabled`, after the task has overridden it, and `threshold`, which is None if it is unused.
            Neither affects a source that has labels already.
        events: The recipe's section. It is given only for the list tasks.
    """
    rows = tables.read(context, RAW_INTERACTIONS)
    has_ratings = RATING in rows.columns
    check_task(task, has_ratings)

    for_lists = predicts_lists(task)
    raw_indexes = {side: tables.read(context, side.raw_index) for side in SIDES}

    kept, seen, report = weigh_events(rows, events or EventSettings())
    dropped, allowed_items, losses = report["dropped"], None, Losses()
    for step in _steps(context, filter, labels, has_ratings, for_lists):
        remaining = step.apply(kept)
        if remaining.is_empty():
            raise _nothing_left_error(context, step, rows)
        dropped[step.reason] = kept.height - remaining.height
        # Most rows of a click log are no clicks, and no setting asks for this step.
        if step.reason != "label_is_0":
            losses.add(Loss(step.setting, kept, remaining))
        kept = remaining
        if step.drops_items:
            allowed_items = kept[ITEM_IDX]
    report["filter"] = {"warnings": losses.warnings(kept.height, raw_indexes)}
    if for_lists:
        kept = kept.drop(RATING, LABEL, strict=False)
        report["positives"] = _describe_positives(rows, labels["threshold"])
    elif has_ratings and labels["enabled"]:
        kept = kept.drop(RATING).with_columns(pl.lit(1).alias(LABEL))
    if LABEL in kept.columns:
        kept = kept.with_columns(pl.lit(False).alias(SAMPLED))

    # Renumbering preserves the order of the indexes, so the rows stay sorted.
    seen = seen.select(USER_IDX, ITEM_IDX).filter(is_last_in_run(USER_IDX, ITEM_IDX))
    for side in SIDES:
        if for_lists and side is ITEMS:
            index = _catalogue(raw_indexes[side], tables.read(context, RAW_ITEMS, ITEM_ID), filter, allowed_items)
        else:
            index = raw_indexes[side][kept[side.idx].unique().sort()]
        new = pl.int_range(index.height, dtype=pl.Int32, eager=True)
        tables.write(context, side.index, index.with_columns(new.alias(side.idx)))
        old, new = index[side.idx].drop_nulls(), new.filter(index[side.idx].is_not_null())
        kept = kept.with_columns(map_codes(kept[side.idx], old, new))
        seen = seen.with_columns(map_codes(seen[side.idx], old, new))
    tables.write(context, OBSERVED, kept)
    tables.write(context, SEEN, seen.drop_nulls())
    return report


def _catalogue(
    raw_index: pl.DataFrame, listed: pl.DataFrame, filter: FilterSettings, allowed: pl.Series | None
) -> pl.DataFrame:
    """Return the items of a list dataset in order, with their raw indexes, which are null for items without a row.

    Args:
        raw_index: The items of the source's interactions.
        listed: The ids in the source's table of items.
        filter: The recipe's section.
        allowed: The raw indexes of the items that have as many rows as the filter asks for, if it asks for any.
    """
    if allowed is not None:
        return raw_index[allowed.unique().sort()]
    items = listed.join(raw_index, on=ITEM_ID, how="left" if filter.listed_items else "full", coalesce=True)
    return sort_by_id(items, ITEM_ID)


def _describe_positives(rows: pl.DataFrame, threshold: float | None) -> StageReport:
    """Say which of the source's rows count as positives, for the manifest."""
    if RATING not in rows.columns:
        return {"rule": "every row" if rows[LABEL].min() == 1 else "label 1"}
    return {
        "rule": f"rating above {threshold:g}",
        "threshold": threshold,
        "lowest_rating": rows[RATING].min(),
        "highest_rating": rows[RATING].max(),
    }


def _nothing_left_error(context: BuildContext, step: Step, rows: pl.DataFrame) -> RecmillError:
    remedy = "Relax it with --set."
    if step.setting == "labels.threshold":
        lowest, highest = rows.select(lowest=pl.min(RATING), highest=pl.max(RATING)).row(0)
        remedy = (
            f"The ratings run from {lowest:g} to {highest:g}. Set it to the highest rating that is no positive, or "
            f"make every row a positive with --set labels.threshold={threshold_below(lowest):g}."
        )
    elif step.reason == "label_is_0":
        remedy = "Check the label column, or name it in columns.ignore to make every row a positive."
    elif step.reason == "item_not_listed":
        used, listed = (tables.read(context, table, ITEM_ID)[ITEM_ID] for table in (ITEMS.raw_index, RAW_ITEMS))
        if mismatch := find_mismatch(used, listed):
            remedy = f"The ids differ in {mismatch.cause}, as {mismatch.example[0]!r} and {mismatch.example[1]!r} do. "
            remedy += mismatch.remedy
        elif len(listed):
            remedy = f"The interactions' items are like {used[0]!r}, and the listed ones like {listed[0]!r}. {remedy}"
    return RecmillError(f"None of the {rows.height:,} rows is left after {step.setting}.\n{remedy}")


def _steps(
    context: BuildContext, filter: FilterSettings, labels: Mapping[str, Any], has_ratings: bool, for_lists: bool
) -> Iterator[Step]:
    """Yield the steps that the settings turn on, in the order in which they run."""
    is_positive = pl.col(RATING) > (labels["threshold"] or 0) if has_ratings else pl.col(LABEL) == 1
    if filter.listed_items:
        items = tables.read(context, RAW_ITEMS, ITEM_ID).join(tables.read(context, ITEMS.raw_index), on=ITEM_ID)
        yield Step("filter.listed_items", "item_not_listed", partial(keep_listed_items, items=items))
    if filter.min_item_rows:
        keep = partial(keep_popular_items, min_item_rows=filter.min_item_rows)
        yield Step("filter.min_item_rows", "item_below_min_item_rows", keep, drops_items=True)
    if filter.min_rated:
        yield Step("filter.min_rated", "user_below_min_rated", partial(keep_active_users, min_rated=filter.min_rated))
    if filter.min_tagged:
        tags = tables.read(context, RAW_TAGS, USER_ID, ITEM_ID).join(tables.read(context, USERS.raw_index), on=USER_ID)
        keep = partial(keep_tagging_users, tags=tags, min_tagged=filter.min_tagged)
        yield Step("filter.min_tagged", "user_below_min_tagged", keep)
    if has_ratings and labels["enabled"]:
        keep = partial(keep_high_ratings, threshold=labels["threshold"])
        yield Step("labels.threshold", "rating_not_above_threshold", keep)
    if for_lists and not has_ratings:
        yield Step("the rows with label 0 are dropped", "label_is_0", lambda rows: rows.filter(is_positive))
    if filter.min_positives:
        keep = partial(keep_users_with_positives, is_positive=is_positive, min_positives=filter.min_positives)
        yield Step("filter.min_positives", "user_below_min_positives", keep)
    if filter.k_core:
        is_edge = pl.lit(True) if has_ratings else is_positive
        keep = partial(keep_k_core, is_edge=is_edge, k_core=filter.k_core)
        yield Step("filter.k_core", "outside_k_core", keep, drops_items=True)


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
