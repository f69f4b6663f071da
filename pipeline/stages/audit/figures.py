"""What the audit reports, and the bounds that a recipe may set on it."""

from collections.abc import Iterator

import polars as pl

from pipeline.config.recipe import Audit
from pipeline.config.schema import IMDB_ID, ITEM_IDX, ITEMS, N_TAGS, OOV, SIDES, TAG_VECTORS
from pipeline.stages.audit.subject import IS_HELD_OUT, AuditedDataset

Figures = dict[str, int | float]


def measure(data: AuditedDataset) -> Figures:
    """A figure that a bound is named after is a share, except for `rows`."""
    observed, rows_in = data.observed, data.manifest["read"]["rows_in"]
    bad = {table: data.manifest["dropped"]["read"][f"{table}_bad_row"] for table in rows_in}
    figures: Figures = {
        "rows": observed.height,
        "bad_rows": max(_share(bad[table], rows_in[table]) for table in rows_in),
        "bad_row_count": sum(bad.values()),
    }
    cold = {}
    for side in SIDES:
        held_out = observed.filter(IS_HELD_OUT).select(side.idx).unique()
        cold[side] = held_out.join(observed.filter(~IS_HELD_OUT), on=side.idx, how="anti")
        figures[f"cold_{side.name}s"] = _share(cold[side].height, held_out.height)
        figures[f"cold_{side.name}_count"] = cold[side].height
    for encoder in data.encoders[:1]:
        tagged = data.read(ITEMS.vectors(encoder)).filter(pl.col(N_TAGS) > 0)
        figures["cold_items_with_tags"] = cold[ITEMS].join(tagged, on=ITEM_IDX, how="semi").height
    sampler = data.manifest.get("negatives", {"drawn": 0, "shortfall": 0})
    figures["shortfall"] = _share(sampler["shortfall"], sampler["drawn"] + sampler["shortfall"])
    figures["shortfall_count"] = sampler["shortfall"]
    if IMDB_ID in (items := data.read(ITEMS.table)).columns:
        figures["imdb_coverage"] = _share(items[IMDB_ID].count(), items.height)
    if "word2vec" in data.encoders:
        oov = data.read(TAG_VECTORS["word2vec"])[OOV]
        figures["oov_rate"] = _share(int(oov.sum()), len(oov))
    return figures


def broken_bounds(figures: Figures, bounds: Audit) -> Iterator[str]:
    for setting, bound in bounds.model_dump(exclude_none=True).items():
        side, _, name = setting.partition("_")
        if name not in figures:
            yield f"audit.{setting} is set, but the dataset has no {name}"
        elif figures[name] < bound if side == "min" else figures[name] > bound:
            yield f"{name} is {round(figures[name], 4):,}, which breaks audit.{setting}={bound}"


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
