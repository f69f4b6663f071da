"""Compute the statistics that the audit reports, and check them against a recipe's bounds."""

from collections.abc import Iterator

import polars as pl

from pipeline.config.schema import IMDB_ID, ITEM_IDX, ITEMS, N_TAGS, OOV, SIDES, TAG_VECTORS, TIMESTAMP
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned
from pipeline.stages.audit.dataset import TRAINING, AuditedDataset
from pipeline.stages.audit.stage import StatisticBounds

Statistics = dict[str, int | float]

# The checks of freshness need five weeks. The rest is room for wrong dates in the future, and for replays.
RECORDED_DAYS = 366
_SECONDS_PER_DAY = 86_400
# These are the Unix times of the years 1000 and 9000. Python's dates end not far beyond them.
_TIME_RANGE = (-30_610_224_000, 221_845_392_000)


def compute_statistics(data: AuditedDataset) -> Statistics:
    """Return the dataset's statistics. Those that a recipe can bound are shares, except for `rows`."""
    counts, rows_in = data.counts, data.manifest["read"]["rows_in"]
    bad = {table: data.manifest["dropped"]["read"][f"{table}_bad_row"] for table in rows_in}
    statistics: Statistics = {
        "rows": counts["observed"],
        "bad_rows": max(_share(bad[table], rows_in[table]) for table in rows_in),
        "bad_row_count": sum(bad.values()),
    }
    cold = {}
    for side in SIDES:
        held_out, cold[side] = data.held_out_and_cold(side)
        statistics[f"cold_{side.name}s"] = _share(cold[side].height, held_out.height)
        statistics[f"cold_{side.name}_count"] = cold[side].height
    if data.has_lists:
        n_items = data.read(ITEMS.table).height
        without_events = n_items - data.totals(ITEM_IDX).height
        repeats = counts["repeats"]
        statistics |= {
            "items_without_events": _share(without_events, n_items),
            "item_without_event_count": without_events,
            "held_out_repeats": _share(repeats, counts["held out"]),
            "held_out_repeat_count": repeats,
        }
    if data.tag_encoders:
        # Every encoder has the same tag counts.
        profiles = data.read(ITEMS.vectors(data.tag_encoders[0]))
        of_cold = profiles.join(cold[ITEMS], on=ITEM_IDX, how="semi")[N_TAGS]
        of_warm = profiles.join(data.totals(ITEM_IDX).filter(pl.col(TRAINING) > 0), on=ITEM_IDX, how="semi")[N_TAGS]
        statistics["cold_items_with_tags"] = int((of_cold > 0).sum())
        for name, sizes in (("tags_per_warm_item", of_warm), ("tags_per_cold_item", of_cold)):
            if len(sizes):
                statistics[name] = int(sizes.sum()) / len(sizes)
    negatives = data.manifest.get("negatives", {"drawn": 0, "shortfall": 0})
    statistics["shortfall"] = _share(negatives["shortfall"], negatives["drawn"] + negatives["shortfall"])
    statistics["shortfall_count"] = negatives["shortfall"]
    if IMDB_ID in (items := data.read(ITEMS.table)).columns:
        statistics["imdb_coverage"] = _share(items[IMDB_ID].count(), items.height)
    if "word2vec" in data.tag_encoders:
        oov = data.read(TAG_VECTORS["word2vec"])[OOV]
        statistics["oov_rate"] = _share(int(oov.sum()), len(oov))
    return statistics


def check_bounds(statistics: Statistics, bounds: StatisticBounds) -> Iterator[str]:
    """Yield a message for each bound that is violated, or whose statistic the dataset lacks."""
    for setting, bound in bounds.model_dump(include=set(StatisticBounds.model_fields), exclude_none=True).items():
        direction, _, name = setting.partition("_")
        if name not in statistics:
            yield f"audit.{setting} is set, but the dataset has no {name}"
            continue
        is_violated = statistics[name] < bound if direction == "min" else statistics[name] > bound
        if is_violated:
            yield f"{name} is {round(statistics[name], 4):,}, which breaks audit.{setting}={bound}"


def count_days(rows: Partitioned[pl.DataFrame]) -> dict[str, int]:
    """Return the rows of the last days that have any, each under the time of its last event."""
    days = pl.concat(rows.map(_days_of)) if TIMESTAMP in rows.columns else pl.DataFrame()
    if days.is_empty():
        raise RecmillError(
            "audit.max_age_hours and audit.min_daily_ratio need the events' times, and the interactions have none.\n"
            "Name their column in columns.timestamp, or remove the setting."
        )
    days = days.group_by("day").agg(pl.from_epoch(pl.max("last")), pl.sum("rows")).sort("day").tail(RECORDED_DAYS)
    return {last.isoformat(): count for _, last, count in days.rows()}


def _days_of(rows: pl.DataFrame) -> pl.DataFrame:
    seconds = pl.col(TIMESTAMP)
    days = rows.select(seconds.drop_nulls().clip(*_TIME_RANGE)).group_by(day=seconds // _SECONDS_PER_DAY)
    return days.agg(last=seconds.max(), rows=pl.len().cast(pl.Int64))


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
