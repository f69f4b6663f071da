"""Find what makes the results of a list dataset doubtful without failing its audit."""

from collections.abc import Callable

import polars as pl

from pipeline.config.schema import ITEM_ID, ITEM_IDX, ITEMS, USER_ID, USERS
from pipeline.partitioned import Partitioned
from pipeline.sources.readers.custom.columns import format_names
from pipeline.stages.audit.data_warnings import Warnings
from pipeline.stages.audit.dataset import AuditedDataset
from pipeline.stages.audit.files import rows_after_a_later_split
from pipeline.stages.filter.stage import LabelSettings, threshold_below
from pipeline.stages.split.stage import TIME_KINDS

# A few new users are normal under a split by time, so only a larger share gets a warning.
_MAX_USERS_WITHOUT_HISTORY = 0.2
# So many rises in a row happen by chance less than once in a million times.
_MIN_RISES = 20


def doubtful_threshold(data: AuditedDataset) -> Warnings:
    """Warn if the default threshold, which suits five stars, has met other ratings or has dropped most rows."""
    positives = data.manifest["positives"]
    if positives.get("threshold") != LabelSettings().threshold:
        return
    lowest, highest = positives["lowest_rating"], positives["highest_rating"]
    dropped, total = (
        data.manifest["dropped"]["filter"]["rating_not_above_threshold"],
        data.manifest["read"]["interactions"],
    )
    if lowest < highest and (highest > 5 or dropped > total * 2 / 3):
        yield (
            f"Only a {positives['rule']} counts as a positive, which suits ratings of up to five stars. These run from "
            f"{lowest:g} to {highest:g}, and {dropped:,} of the {total:,} rows were left out.\n"
            "Set labels.threshold to the highest rating that is no positive, or make every row a positive with "
            f"--set labels.threshold={threshold_below(lowest):g}."
        )


def held_out_repeats(data: AuditedDataset) -> Warnings:
    """Warn if a held-out pair is in an earlier split too, since evaluation does not rank such an item."""
    if data.recipe.get("events", {}).get("repeats") is not None:
        return
    if count := data.counts["repeated targets"]:
        repeats = data.partitions.map(lambda own: own.repeated_targets)
        yield (
            f"{count:,} of the {data.counts['held-out targets']:,} held-out rows repeat a pair of an "
            f"earlier split, such as {_example(data, repeats)}. Evaluation leaves a user's earlier items out of the "
            "ranking, so no model can find these.\n"
            "Set events.repeats=true if repeats may be recommended, or events.repeats=false to measure only new items."
        )


def doubtful_event_types(data: AuditedDataset) -> Warnings:
    """Warn if a log's types all count alike, or if rows were left out because their type has no weight."""
    counts = data.manifest.get("events", {}).get("types", {})
    weights = data.recipe.get("events", {}).get("weights")
    unlisted = [name for name in counts if name not in (weights or ())]
    if not weights and len(counts) > 1:
        yield (
            f"The log has the types {format_names(unlisted)}, and they all count alike.\n"
            "Give each its weight in events.weights, and name those that evaluation counts in events.targets."
        )
    elif weights and unlisted:
        yield (
            f"{sum(counts[name] for name in unlisted):,} of the {sum(counts.values()):,} rows were left out, because "
            f"events.weights lacks their type: {format_names(unlisted)}.\n"
            "Give each a weight, or 0 to leave it out without this warning."
        )


def users_without_history(data: AuditedDataset) -> Warnings:
    """Warn if many of the users who are evaluated have no training row."""
    held_out, cold = data.held_out_and_cold(USERS)
    new = cold.height
    if new > held_out.height * _MAX_USERS_WITHOUT_HISTORY:
        yield (
            f"{new:,} of the {held_out.height:,} users with a held-out row have no training row, so that share of the "
            "metrics shows what a model does without a history.\n"
            "To judge the lists of returning users, read the metrics of warm_users."
        )


def items_without_events(data: AuditedDataset) -> Warnings:
    """Warn if most of the catalogue has no row, which happens when two tables spell their ids differently."""
    items = data.read(ITEMS.table)
    unseen = items.filter(~pl.col(ITEM_IDX).is_in(data.totals(ITEM_IDX)[ITEM_IDX].implode()))
    # The seen pairs are many, and can only make these items fewer.
    if 2 * unseen.height >= items.height:
        unseen = unseen.filter(~pl.col(ITEM_IDX).is_in(data.seen_indexes(ITEMS)[ITEM_IDX].implode()))
    if 2 * unseen.height >= items.height:
        seen = data.with_ids(data.rows.first_row())[ITEM_ID].item()
        yield (
            f"{unseen.height:,} of the {items.height:,} items have no interaction, such as {unseen[ITEM_ID][0]!r}. "
            "They are ranked with the others, but only a model that reads attributes can tell them apart.\n"
            f"Check that the items table spells its ids as the interactions do, such as {seen!r}. To leave such items "
            "out, use --set filter.min_item_rows=1."
        )


def order_of_item_ids(data: AuditedDataset) -> Warnings:
    """Warn if the order of the file decides what comes last, and the file is sorted by item."""
    if not (data.is_sequential or data.split_kind in TIME_KINDS):
        return
    counts = data.counts
    if 2 * counts["ties"] > counts["rows"] and counts["rising ties"] >= _MIN_RISES and not counts["falling ties"]:
        cause = "Most rows share their time with the row before" if data.time_columns else "The source has no times"
        yield (
            f"{cause}, so the order of the file counts, and it lists each user's items by their ids. A model will "
            "learn that order, and not what users do next.\n"
            "Give the rows times that tell them apart, or use --set task=ranking with a random split."
        )


def held_out_rows_before_training(data: AuditedDataset) -> Warnings:
    """Warn if a split that does not go by time makes a next-item model train on what comes after a held-out row."""
    if not data.is_sequential or data.split_kind in TIME_KINDS:
        return
    if count := data.counts["users with a row after a later split"]:
        late = data.rows.map(rows_after_a_later_split)
        yield (
            f"For {count:,} users a held-out row comes before a row of an earlier split, such as "
            f"{_example(data, late)}. The metrics then do not measure the next item.\n"
            "Hold out each user's last rows with --set split.kind=leave-last-out, or use --set task=ranking."
        )


def _example(data: AuditedDataset, rows: Partitioned[pl.DataFrame]) -> str:
    first = data.with_ids(rows.first_row()).row(0, named=True)
    return f"item {first[ITEM_ID]!r} of user {first[USER_ID]!r}"


LIST_WARNINGS: tuple[Callable[[AuditedDataset], Warnings], ...] = (
    doubtful_threshold,
    held_out_repeats,
    doubtful_event_types,
    users_without_history,
    items_without_events,
    order_of_item_ids,
    held_out_rows_before_training,
)
