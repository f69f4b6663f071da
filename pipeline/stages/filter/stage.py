"""Declare the settings, inputs and version of the filter stage."""

from typing import Any

from pipeline.config import schema
from pipeline.config.events import EventSettings
from pipeline.config.schema import ITEMS, USERS
from pipeline.config.section import Count, Section
from pipeline.config.task import Task, binarizes_ratings, predicts_lists
from pipeline.stages.inputs import from_stage
from pipeline.store.stage import Stage


class LabelSettings(Section):
    """The [labels] section says whether ratings become positives, and above which rating."""

    enabled: bool = False
    """It turns ratings into positives, and draws negatives. It applies only if `task` is `auto`."""
    threshold: float = 3.0
    """A rating above this is a positive. The other ratings remain only in `seen.parquet`."""


class FilterSettings(Section):
    """The [filter] section says what a user or an item needs in order to be kept."""

    min_positives: Count = 0
    """A user needs at least this many positives. The filters run in a fixed order. See docs/protocols.md#filters."""
    min_rated: Count = 0
    """A user needs at least this many rows, whatever their rating or label."""
    min_tagged: Count = 0
    """A user needs to have tagged at least this many items."""
    listed_items: bool = False
    """It keeps only the items that the source's table of items has."""
    min_item_rows: Count = 0
    """An item needs at least this many rows, whatever their rating or label."""
    k_core: Count = 0
    """It keeps the largest subset in which every user and every item has at least this many distinct pairs."""


def threshold_below(rating: float) -> float:
    """Return a `labels.threshold` to suggest in a message, which stays below `rating` when it is rounded for print."""
    return rating - max(1, abs(rating))


def filter_stage(task: Task, filter: FilterSettings, labels: LabelSettings, events: EventSettings) -> Stage:
    """Return the stage that filters the raw interactions and indexes the users and items that remain."""
    inputs = from_stage("read", schema.RAW_INTERACTIONS, USERS.raw_index, ITEMS.raw_index)
    if filter.min_tagged:
        inputs |= from_stage("read", schema.RAW_TAGS)
    if filter.listed_items or predicts_lists(task):
        inputs |= from_stage("read", schema.RAW_ITEMS)
    enabled = binarizes_ratings(task, labels.enabled)
    # An unused threshold stays out of the key, so that changing it rebuilds nothing.
    threshold = labels.threshold if enabled or filter.min_positives else None
    settings: dict[str, Any] = {"task": task, "filter": filter, "labels": {"enabled": enabled, "threshold": threshold}}
    if predicts_lists(task):
        settings["events"] = events.model_copy(update={"half_life_days": None, "repeats": None})
    return Stage("filter", version=3, builder="pipeline.stages.filter.builder:build", inputs=inputs, settings=settings)
