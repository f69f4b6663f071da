"""Define the filter's steps, which each drop rows because of one setting."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from pipeline.config.schema import (
    ITEM_ID,
    ITEM_IDX,
    ITEMS,
    LABEL,
    RATING,
    RAW_ITEMS,
    RAW_TAGS,
    USER_ID,
    USER_IDX,
    USERS,
)
from pipeline.partitioned import COUNT, Partitioned, count_by
from pipeline.sorting import is_last_in_run
from pipeline.stages import tables
from pipeline.stages.filter.events import FilteredRows
from pipeline.stages.filter.stage import FilterSettings
from pipeline.store.stage import BuildContext


@dataclass(frozen=True)
class Step:
    """A step drops rows because of one setting. The manifest counts them under its `reason`.

    Attributes:
        setting: The setting, for messages.
        reason: The key under which the manifest counts the rows.
        keep: Given all the rows of some users, returns those that stay.
        choose_items: For a step that counts items over all users. Given all partitions, it returns the items that
            stay, which `keep` then gets as `items`. Under the list tasks, the others leave the catalogue.
    """

    setting: str
    reason: str
    keep: Callable[..., pl.DataFrame]
    choose_items: Callable[[Partitioned[pl.DataFrame]], pl.Series] | None = None

    def apply(self, rows: FilteredRows, **arguments: pl.Series) -> FilteredRows:
        """Take the step on one partition, and count what it drops."""
        kept = self.keep(rows.kept, **arguments)
        return replace(rows, kept=kept, dropped={**rows.dropped, self.reason: rows.kept.height - kept.height})


def choose_steps(
    context: BuildContext, filter: FilterSettings, labels: Mapping[str, Any], has_ratings: bool, for_lists: bool
) -> Iterator[Step]:
    """Yield the steps that the settings turn on, in the order in which they run."""
    is_positive = pl.col(RATING) > (labels["threshold"] or 0) if has_ratings else pl.col(LABEL) == 1
    if filter.listed_items:
        items = tables.read(context, RAW_ITEMS, ITEM_ID).join(tables.read(context, ITEMS.raw_index), on=ITEM_ID)
        yield Step("filter.listed_items", "item_not_listed", partial(keep_items, items=items[ITEM_IDX]))
    if filter.min_item_rows:
        choose = partial(frequent_items, minimum=filter.min_item_rows)
        yield Step("filter.min_item_rows", "item_below_min_item_rows", keep_items, choose)
    if filter.min_rated:
        yield Step("filter.min_rated", "user_below_min_rated", partial(keep_active_users, min_rated=filter.min_rated))
    if filter.min_tagged:
        tags = tables.read(context, RAW_TAGS, USER_ID, ITEM_ID).join(tables.read(context, USERS.raw_index), on=USER_ID)
        is_tagger = _occurs_at_least(tags.select(USER_IDX, ITEM_ID).unique()[USER_IDX], filter.min_tagged)
        yield Step("filter.min_tagged", "user_below_min_tagged", lambda rows: rows.filter(is_tagger))
    if has_ratings and labels["enabled"]:
        yield Step("labels.threshold", "rating_not_above_threshold", lambda rows: rows.filter(is_positive))
    if for_lists and not has_ratings:
        yield Step("the rows with label 0 are dropped", "label_is_0", lambda rows: rows.filter(is_positive))
    if filter.min_positives:
        keep = partial(keep_users_with_positives, is_positive=is_positive, min_positives=filter.min_positives)
        yield Step("filter.min_positives", "user_below_min_positives", keep)
    if filter.k_core:
        graph: dict[str, Any] = {"is_edge": pl.lit(True) if has_ratings else is_positive, "k_core": filter.k_core}
        yield Step("filter.k_core", "outside_k_core", partial(keep_k_core, **graph), partial(k_core_items, **graph))


def frequent_items(rows: Partitioned[pl.DataFrame], minimum: int) -> pl.Series:
    """Return the items that have at least `minimum` rows."""
    return count_by(rows, ITEM_IDX).filter(pl.col(COUNT) >= minimum)[ITEM_IDX]


def keep_items(rows: pl.DataFrame, items: pl.Series) -> pl.DataFrame:
    """Drop the rows whose item is not in `items`."""
    return rows.filter(pl.col(ITEM_IDX).is_in(items.implode()))


def keep_active_users(rows: pl.DataFrame, min_rated: int) -> pl.DataFrame:
    """Drop the users with fewer than `min_rated` rows."""
    return rows.filter(_occurs_at_least(rows[USER_IDX], min_rated))


def keep_users_with_positives(rows: pl.DataFrame, is_positive: pl.Expr, min_positives: int) -> pl.DataFrame:
    """Drop the users with fewer than `min_positives` positive rows."""
    return rows.filter(_occurs_at_least(rows.filter(is_positive)[USER_IDX], min_positives))


def k_core_items(rows: Partitioned[pl.DataFrame], is_edge: pl.Expr, k_core: int) -> pl.Series:
    """Return the items of the largest set of users and items in which each has at least `k_core` distinct neighbours.

    Args:
        rows: The interactions, sorted by user and item.
        is_edge: Selects the rows that count as edges of the graph.
        k_core: The minimum degree.
    """
    edges = rows.map(partial(_distinct_edges, is_edge=is_edge)).persist()
    # The items alone say which users are left, so they are all that passes from one round to the next.
    items, previous_count = frequent_items(edges, k_core), None
    while len(items) != previous_count:
        previous_count = len(items)
        items = frequent_items(edges.map(partial(_edges_in_core, items=items, k_core=k_core)), k_core)
    return items


def keep_k_core(rows: pl.DataFrame, items: pl.Series, is_edge: pl.Expr, k_core: int) -> pl.DataFrame:
    """Keep the rows whose user and item are in the k-core, edges or not. `items` are the `k_core_items`."""
    edges = _edges_in_core(_distinct_edges(rows, is_edge), items, k_core)
    return keep_items(rows, items).filter(_occurs_at_least(edges[USER_IDX], 1))


def _distinct_edges(rows: pl.DataFrame, is_edge: pl.Expr) -> pl.DataFrame:
    return rows.filter(is_edge).select(USER_IDX, ITEM_IDX).filter(is_last_in_run(USER_IDX, ITEM_IDX))


def _edges_in_core(edges: pl.DataFrame, items: pl.Series, k_core: int) -> pl.DataFrame:
    return keep_active_users(keep_items(edges, items), k_core)


def _occurs_at_least(indexes: pl.Series, minimum: int) -> pl.Expr:
    """Select the rows whose user, or item, occurs at least `minimum` times in `indexes`."""
    frequent = indexes.value_counts().filter(pl.col("count") >= minimum)[indexes.name]
    return pl.col(indexes.name).is_in(frequent.implode())
