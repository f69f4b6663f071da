"""Weigh the rows of an event log by their types and quantities, and let returns cancel purchases."""

import polars as pl

from pipeline.config.events import EventSettings, event_key
from pipeline.config.schema import EVENT, IS_TARGET, ITEM_IDX, NANOSECOND, POSITION, TIMESTAMP, USER_IDX, WEIGHT
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.readers.custom.columns import format_names
from pipeline.store.stage import StageReport

# These temporary columns hold the weight of a row's type, and its quantity, which is negative for a return.
_TYPE_WEIGHT, _QUANTITY = "type_weight", "quantity"
_IS_RETURN = pl.col(_QUANTITY) < 0
# What rounding leaves of a purchase that was returned in fractions counts as nothing.
_ROUNDING = 1e-5


def weigh_events(rows: pl.DataFrame, events: EventSettings) -> tuple[pl.DataFrame, pl.DataFrame, StageReport]:
    """Give each row of a log its weight, and drop those that are left without one.

    Args:
        rows: The raw interactions, sorted by user and item. They may have types, and quantities as their WEIGHT.
        events: The recipe's section.

    Returns:
        The kept rows in the same order, with WEIGHT and, if there are target types, IS_TARGET. Then the rows whose
        pairs count as seen, and the manifest's entries `dropped` and `events`.
    """
    counts = _count_types(rows, events)
    if EVENT not in rows.columns and WEIGHT not in rows.columns:
        return rows, rows, {"dropped": {}}
    type_weight = pl.col(EVENT).replace_strict(events.weights, default=None) if events.weights else pl.lit(1.0)
    quantity = pl.col(WEIGHT).cast(pl.Float64).fill_null(1) if WEIGHT in rows.columns else pl.lit(1.0)
    # A shop may mark a return by its type and by its sign too.
    quantity = pl.when(type_weight < 0).then(-quantity.abs()).otherwise(quantity)
    rows = rows.with_columns(type_weight.cast(pl.Float64).alias(_TYPE_WEIGHT), quantity.alias(_QUANTITY))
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
        rows = rows.with_columns(_quantities_after_returns(rows).alias(_QUANTITY))
        dropped["cancelled_by_return"] = rows.select((pl.col(_QUANTITY) == 0).sum()).item()
    rows = rows.filter(pl.col(_QUANTITY) > 0)
    if rows.is_empty():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items() if count)
        raise RecmillError(f"No event is left: {reasons}.\nCheck columns.weight and events.weights.")
    rows = rows.with_columns((pl.col(_TYPE_WEIGHT) * pl.col(_QUANTITY)).alias(WEIGHT))
    report: StageReport = {"dropped": dropped} | ({"events": {"types": counts}} if counts else {})
    return rows.drop(EVENT, _TYPE_WEIGHT, _QUANTITY, strict=False), seen, report


def _count_types(rows: pl.DataFrame, events: EventSettings) -> dict[str, int]:
    """Return the rows of each type, from the commonest down. Raise or warn if the settings do not fit the types."""
    named = {"events.weights": list(events.weights), "events.targets": [event_key(name) for name in events.targets]}
    if EVENT not in rows.columns:
        if setting := next((setting for setting, names in named.items() if names), None):
            raise RecmillError(
                f"{setting} is set, but the interactions have no column of event types.\n"
                "Name it with --set columns.event=NAME."
            )
        return {}
    counts: dict[str, int] = dict(rows[EVENT].value_counts().sort("count", EVENT, descending=[True, False]).rows())
    for setting, names in named.items():
        if names and not counts.keys() & set(names):
            raise RecmillError(
                f"No row has a type of {setting}, which names {format_names(names)}.\n"
                f"The log's types are {format_names(list(counts))}."
            )
        if absent := [name for name in names if name not in counts]:
            log.warning("%s names %s, which no row has.", setting, format_names(absent))
    return counts


def _quantities_after_returns(rows: pl.DataFrame) -> pl.Series:
    """Return each row's quantity, less what was sent back. A return takes from the latest purchases before it.

    The purchases are the rows of the target types, or without those the rows of the heaviest type.
    """
    is_purchase = pl.col(IS_TARGET) if IS_TARGET in rows.columns else pl.col(_TYPE_WEIGHT) == pl.max(_TYPE_WEIGHT)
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
