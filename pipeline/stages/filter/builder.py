"""Filter the interactions, turn ratings into positives if asked, and index the users and items that remain."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any

import polars as pl

from pipeline.config.events import EventSettings
from pipeline.config.schema import (
    EVENT,
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    LABEL,
    OBSERVED,
    RATING,
    RAW_INTERACTIONS,
    RAW_ITEMS,
    SAMPLED,
    SEEN,
    SIDES,
    USER_IDX,
    USERS,
    WEIGHT,
)
from pipeline.config.task import Task, check_task, predicts_lists
from pipeline.errors import RecmillError
from pipeline.partitioned import GroupedSums, Partitioned, value_counts
from pipeline.sorting import is_last_in_run, map_codes, sort_by_id
from pipeline.stages import tables
from pipeline.stages.filter.events import FilteredRows, weigh_log
from pipeline.stages.filter.losses import Loss, loss_warnings
from pipeline.stages.filter.stage import FilterSettings, threshold_below
from pipeline.stages.filter.steps import Step, choose_steps
from pipeline.stages.id_mismatch import find_mismatch
from pipeline.store.stage import BuildContext, StageReport


@dataclass(frozen=True)
class Remainder:
    """Says what the filter leaves of all partitions.

    Attributes:
        height: The number of rows.
        dropped: The number of rows that were left out, by reason.
        users: The sorted raw indexes of the users of each partition.
        items: The sorted raw indexes of the items.
    """

    height: int
    dropped: dict[str, int]
    users: list[pl.Series]
    items: pl.Series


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
    rows = tables.partitions(context, RAW_INTERACTIONS)
    has_ratings, for_lists = RATING in rows.columns, predicts_lists(task)
    check_task(task, has_ratings)

    filtered, report = weigh_log(
        rows, tables.partitions(context, RAW_INTERACTIONS, EVENT, WEIGHT), events or EventSettings()
    )
    steps = list(choose_steps(context, filter, labels, has_ratings, for_lists))
    kept, allowed_items = [filtered.map(attrgetter("kept"))], None
    for step in steps:
        if step.choose_items:
            allowed_items = step.choose_items(kept[-1])
            filtered = filtered.map(partial(step.apply, items=allowed_items))
        else:
            filtered = filtered.map(step.apply)
        kept.append(filtered.map(attrgetter("kept")))
    left = _find_remainder(filtered)

    raw_indexes = {side: tables.read(context, side.raw_index) for side in SIDES}
    warnings = loss_warnings(_losses(context, steps, kept, left), left.height, raw_indexes)
    report = {"dropped": left.dropped, **report, "filter": {"warnings": warnings}}
    items = raw_indexes[ITEMS][left.items]
    if for_lists:
        report["positives"] = _describe_positives(context, has_ratings, labels["threshold"])
        items = _catalogue(raw_indexes[ITEMS], tables.read(context, RAW_ITEMS, ITEM_ID), filter, allowed_items)
    for side, index in ((USERS, raw_indexes[USERS][pl.concat(left.users)]), (ITEMS, items)):
        tables.write(context, side.index, index.drop(side.idx).with_row_index(side.idx))

    targets = partial(_with_targets, for_lists=for_lists, binarizes=has_ratings and labels["enabled"])
    first_users = Partitioned[int]([0, *accumulate(map(len, left.users[:-1]))])
    renumbered = filtered.map(partial(_renumber, items[ITEM_IDX]), Partitioned(left.users), first_users)
    with tables.writing(context, OBSERVED) as append_observed, tables.writing(context, SEEN) as append_seen:
        for observed, seen in renumbered:
            append_observed(targets(observed))
            append_seen(seen)
    return report


def _find_remainder(filtered: Partitioned[FilteredRows]) -> Remainder:
    def summarise(rows: FilteredRows) -> tuple[int, Mapping[str, int], pl.Series, pl.DataFrame]:
        return rows.kept.height, rows.dropped, rows.kept[USER_IDX].unique().sort(), value_counts(rows.kept, ITEM_IDX)

    height, dropped, users, items = 0, Counter[str](), [], GroupedSums(ITEM_IDX)
    for own_height, own_dropped, own_users, own_items in filtered.map(summarise):
        height += own_height
        # Only a partition that has returns counts what they cancel, and the reasons are to stay in the steps' order.
        reasons = max(dropped, own_dropped, key=len)
        dropped = Counter({reason: dropped[reason] + own_dropped.get(reason, 0) for reason in reasons})
        users.append(own_users)
        items.add(own_items)
    return Remainder(height, dict(dropped), users, items.total()[ITEM_IDX].sort())


def _losses(
    context: BuildContext, steps: Sequence[Step], kept: Sequence[Partitioned[pl.DataFrame]], left: Remainder
) -> list[Loss]:
    """Return what each setting drops, or raise if no row is left. `kept` has the rows before and after each step."""
    height, losses = left.height + sum(left.dropped[step.reason] for step in steps), []
    if not height:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in left.dropped.items() if count)
        raise RecmillError(f"No event is left: {reasons}.\nCheck columns.weight and events.weights.")
    for step, (before, after) in zip(steps, pairwise(kept), strict=True):
        loss = Loss(step.setting, before, after, height, height - left.dropped[step.reason])
        if not (height := loss.n_after):
            raise _nothing_left_error(context, step, sum(left.dropped.values()))
        # Most rows of a click log are no clicks, and no setting asks for this step.
        if step.reason != "label_is_0":
            losses.append(loss)
    return losses


def _renumber(
    items: pl.Series, rows: FilteredRows, users: pl.Series, first_user: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return a partition's kept rows and seen pairs with their new indexes, which keep the order of the raw ones.

    Args:
        items: The raw index of each item of the dataset, which is null for one without a row.
        rows: The partition.
        users: The sorted raw indexes of its users who are kept.
        first_user: The new index of the first of them.
    """
    kept, seen = rows.kept, rows.seen.select(USER_IDX, ITEM_IDX).filter(is_last_in_run(USER_IDX, ITEM_IDX))
    for name, old, first in ((USER_IDX, users, first_user), (ITEM_IDX, items, 0)):
        new = pl.int_range(first, first + len(old), dtype=pl.Int32, eager=True).filter(old.is_not_null())
        kept, seen = (pairs.with_columns(map_codes(pairs[name], old.drop_nulls(), new)) for pairs in (kept, seen))
    return kept, seen.drop_nulls()


def _with_targets(rows: pl.DataFrame, for_lists: bool, binarizes: bool) -> pl.DataFrame:
    """Give the rows the columns of their task."""
    if for_lists:
        return rows.drop(RATING, LABEL, strict=False)
    if binarizes:
        rows = rows.drop(RATING).with_columns(pl.lit(1).alias(LABEL))
    return rows.with_columns(pl.lit(False).alias(SAMPLED)) if LABEL in rows.columns else rows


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
        return raw_index[allowed.sort()]
    items = listed.join(raw_index, on=ITEM_ID, how="left" if filter.listed_items else "full", coalesce=True)
    return sort_by_id(items, ITEM_ID)


def _describe_positives(context: BuildContext, has_ratings: bool, threshold: float | None) -> StageReport:
    """Say which of the source's rows count as positives, for the manifest."""
    lowest, highest = _range_of(context, RATING if has_ratings else LABEL)
    if not has_ratings:
        return {"rule": "every row" if lowest == 1 else "label 1"}
    return {
        "rule": f"rating above {threshold:g}",
        "threshold": threshold,
        "lowest_rating": lowest,
        "highest_rating": highest,
    }


def _range_of(context: BuildContext, column: str) -> tuple[float, float]:
    """Return the lowest and the highest value in a column of the raw interactions."""

    def ends(rows: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([rows.min(), rows.max()])

    lowest, highest = ends(pl.concat(tables.partitions(context, RAW_INTERACTIONS, column).map(ends)))[column]
    return lowest, highest


def _nothing_left_error(context: BuildContext, step: Step, n_rows: int) -> RecmillError:
    remedy = "Relax it with --set."
    if step.setting == "labels.threshold":
        lowest, highest = _range_of(context, RATING)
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
    return RecmillError(f"None of the {n_rows:,} rows is left after {step.setting}.\n{remedy}")
