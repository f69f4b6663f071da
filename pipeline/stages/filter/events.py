"""Weigh the rows of an event log by their types and quantities, and let returns cancel purchases."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from pipeline.config.events import EventSettings, event_key
from pipeline.config.schema import EVENT, IS_TARGET, ITEM_IDX, NANOSECOND, POSITION, TIMESTAMP, USER_IDX, WEIGHT
from pipeline.errors import RecmillError
from pipeline.partitioned import COUNT, Partitioned, group_sums, sum_by
from pipeline.progress import log
from pipeline.sources.readers.custom.columns import format_names
from pipeline.store.stage import StageReport

# These temporary columns hold the weight of a row's type, and its quantity, which is negative for a return.
_TYPE_WEIGHT, _QUANTITY = "type_weight", "quantity"
_IS_RETURN = pl.col(_QUANTITY) < 0
# What rounding leaves of a purchase that was returned in fractions counts as nothing.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class FilteredRows:
    """Holds one partition on its way through the filter.

    Attributes:
        kept: The rows that are left, sorted by user and item.
        seen: The rows whose pairs count as seen.
        dropped: The number of rows that were left out, by reason.
    """

    kept: pl.DataFrame
    seen: pl.DataFrame
    dropped: Mapping[str, int] = field(default_factory=dict)


def weigh_log(
    log_rows: Partitioned[pl.DataFrame], type_rows: Partitioned[pl.DataFrame], events: EventSettings
) -> tuple[Partitioned[FilteredRows], StageReport]:
    """Apply `weigh_events` to raw interactions that have types or quantities, and return the manifest's `events`.

    `type_rows` has just those two columns of `log_rows`, which are quicker to read.
    """
    counts, heaviest = dict[str, int](), 1.0
    if EVENT in log_rows.columns:
        types = sum_by(type_rows.map(_count_types), EVENT).cast({EVENT: pl.String})
        counts = dict(types.sort(COUNT, EVENT, descending=[True, False]).select(EVENT, COUNT).rows())
        weights = (events.weights.get(name) for name in types.filter(pl.col(_QUANTITY) > 0)[EVENT])
        heaviest = max(filter(None, weights), default=1.0)
    _check_types(counts, events)
    if EVENT not in log_rows.columns and WEIGHT not in log_rows.columns:
        return log_rows.map(lambda rows: FilteredRows(rows, rows)), {}
    report = {"events": {"types": counts}} if counts else {}
    return log_rows.map(partial(weigh_events, events=events, heaviest=heaviest)), report


def weigh_events(rows: pl.DataFrame, events: EventSettings, heaviest: float = 1.0) -> FilteredRows:
    """Give each row of a log its weight, and drop those that are left without one.

    Args:
        rows: The raw interactions, sorted by user and item. They have types, or quantities as their WEIGHT, or both.
        events: The recipe's section.
        heaviest: The greatest weight of a type in the whole log.

    Returns:
        The rows in the same order, with WEIGHT and, if there are target types, IS_TARGET.
    """
    type_weight = pl.lit(1.0)
    if events.weights:
        type_weight = pl.col(EVENT).replace_strict(events.weights, default=None)
    quantity = pl.col(WEIGHT).cast(pl.Float64).fill_null(1) if WEIGHT in rows.columns else pl.lit(1.0)
    # A shop may mark a return by its type and by its sign too.
    quantity = pl.when(pl.col(_TYPE_WEIGHT) < 0).then(-quantity.abs()).otherwise(quantity)
    rows = rows.with_columns(type_weight.cast(pl.Float64).alias(_TYPE_WEIGHT)).with_columns(quantity.alias(_QUANTITY))
    if events.targets:
        rows = rows.with_columns(pl.col(EVENT).is_in([event_key(name) for name in events.targets]).alias(IS_TARGET))

    dropped = {}
    for reason, is_dropped in (
        ("event_type_not_listed", pl.col(_TYPE_WEIGHT).is_null()),
        ("weight_is_0", pl.col(_TYPE_WEIGHT) * pl.col(_QUANTITY) == 0),
    ):
        dropped[reason], rows = rows.select(is_dropped.sum()).item(), rows.filter(~is_dropped)
    # An item that was only viewed may still be recommended, but one that was bought and sent back may not.
    seen = rows.filter(pl.col(IS_TARGET) | _IS_RETURN) if events.targets else rows
    dropped["return"] = rows.select(_IS_RETURN.sum()).item()
    if dropped["return"] and events.returns == "cancel":
        rows = rows.with_columns(_quantities_after_returns(rows, heaviest).alias(_QUANTITY))
        dropped["cancelled_by_return"] = rows.select((pl.col(_QUANTITY) == 0).sum()).item()
    rows = rows.filter(pl.col(_QUANTITY) > 0).with_columns((pl.col(_TYPE_WEIGHT) * pl.col(_QUANTITY)).alias(WEIGHT))
    return FilteredRows(rows.drop(EVENT, _TYPE_WEIGHT, _QUANTITY, strict=False), seen, dropped)


def _count_types(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each type's COUNT of rows, and under _QUANTITY that of its rows whose quantity is not 0."""
    has_quantity = pl.col(WEIGHT).ne_missing(0) if WEIGHT in rows.columns else pl.lit(True)
    return group_sums(rows.select(EVENT, pl.lit(True).alias(COUNT), has_quantity.alias(_QUANTITY)), EVENT)


def _check_types(counts: Mapping[str, int], events: EventSettings) -> None:
    """Raise or warn if the settings do not fit the log's types, of which there are none without their column."""
    named = {"events.weights": list(events.weights), "events.targets": [event_key(name) for name in events.targets]}
    if not counts and (setting := next((setting for setting, names in named.items() if names), None)):
        raise RecmillError(
            f"{setting} is set, but the interactions have no column of event types.\n"
            "Name it with --set columns.event=NAME."
        )
    for setting, names in named.items():
        if names and not counts.keys() & set(names):
            raise RecmillError(
                f"No row has a type of {setting}, which names {format_names(names)}.\n"
                f"The log's types are {format_names(list(counts))}."
            )
        if absent := [name for name in names if name not in counts]:
            log.warning("%s names %s, which no row has.", setting, format_names(absent))


def _quantities_after_returns(rows: pl.DataFrame, heaviest: float) -> pl.Series:
    """Return each row's quantity, less what was sent back. A return takes from the latest purchases before it.

    The purchases are the rows of the target types, or without those the rows of the `heaviest` type.
    """
    is_purchase = pl.col(IS_TARGET) if IS_TARGET in rows.columns else pl.col(_TYPE_WEIGHT) == heaviest
    pair, quantity = (USER_IDX, ITEM_IDX), pl.col(_QUANTITY)
    times = [name for name in (TIMESTAMP, NANOSECOND) if name in rows.columns]
    # A log that has only dates may list a return before that day's purchase.
    order = [*times, _IS_RETURN, POSITION] if times else [POSITION]
    involved = (
        rows.with_row_index("row")
        .filter(is_purchase | _IS_RETURN)
        .join(rows.filter(_IS_RETURN), on=pair, how="semi")
        .sort(*pair, *order)
        .with_columns(balance=quantity.cum_sum().over(pair))
    )
    # A purchase stays as far as the balance never again falls below what it was before it.
    left = (pl.col("balance").cum_min(reverse=True).over(pair) - pl.col("balance") + quantity).clip(0)
    purchases = involved.with_columns(left=pl.when(left > _ROUNDING * quantity).then(left).otherwise(0)).filter(
        ~_IS_RETURN
    )
    return rows[_QUANTITY].clone().scatter(purchases["row"], purchases["left"])
