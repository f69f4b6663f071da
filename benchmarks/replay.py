"""Replay the end of Online Retail through `recmill nightly`, and measure the served lists beside recent popularity.

python -m benchmarks.replay online-retail.parquet [--model NAME] [--runs N] [--days N] [--corrupt] [--set KEY=VALUE]

Before each run, the lines of the last --days days arrive as a new file. The lists that the run writes are measured on
the purchases of the next --days days, for customers with earlier lines. With --corrupt, each run but the first is
preceded by one in which the new file's stock codes are shuffled among its lines, to see whether the gate stops it.
"""

import argparse
import logging
import os
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import recmill
from flows.cli.options import parse_assignments
from pipeline.clock import NOW_VARIABLE
from pipeline.config.recipe_file import BUILT_IN, flatten, load_recipe, read_toml
from recmodels.evaluation.list_metrics import accuracy_by_user
from recmodels.evaluation.metrics import Array
from recmodels.evaluation.significance import paired_test

TOP, POPULAR_DAYS = 10, 30
# The file ends in the middle of this day.
END = datetime(2011, 12, 9)
TIME, PAIR = pl.col("InvoiceDate"), ["user_id", "item_id"]


def recipe_settings() -> dict[str, Any]:
    """Return the settings of the recipe online-retail, without its split, so that the nightly defaults apply."""
    settings = flatten(read_toml(BUILT_IN / "online-retail.toml"))
    return {key: value for key, value in settings if key != "extends" and not key.startswith("split.")}


def purchases_in(lines: pl.DataFrame) -> pl.DataFrame:
    kept = lines.filter(pl.col("CustomerID").is_not_null(), pl.col("Quantity") > 0)
    return kept.select(TIME, user_id=pl.col("CustomerID").cast(pl.Int64).cast(pl.String), item_id="StockCode")


def popular_lists(past: pl.DataFrame, users: pl.DataFrame, now: datetime, repeats: bool) -> pl.DataFrame:
    """Give each user the items with the most lines in the last POPULAR_DAYS."""
    counts = past.filter(TIME.ge(now - timedelta(POPULAR_DAYS))).group_by("item_id").len()
    candidates = users.join(counts, how="cross")
    if not repeats:
        candidates = candidates.join(past, on=PAIR, how="anti")
    ordered = candidates.sort("len", "item_id", descending=[True, False])
    return ordered.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user_id")).filter(pl.col("rank") <= TOP)


def ndcg_by_user(lists: pl.DataFrame, wanted: pl.DataFrame) -> Array:
    """Return the NDCG of each user of `wanted`, in the order of their ids. One without a list has 0."""
    ranked = wanted.join(lists, on=PAIR, how="left").with_columns(row=pl.col("user_id").rank("dense") - 1)
    found, hits = ranked.drop_nulls("rank"), np.zeros((ranked["user_id"].n_unique(), TOP), dtype=bool)
    hits[found["row"].to_numpy(), found["rank"].to_numpy() - 1] = True
    return accuracy_by_user(hits, np.bincount(ranked["row"].to_numpy()), [TOP])[f"ndcg@{TOP}"]


def run_nightly(folder: Path, model: str, settings: dict[str, Any]) -> recmill.Trained:
    options = {"source": folder / "shop", "settings": settings, "data_dir": folder / "data"}
    try:
        return recmill.nightly("custom", model=model, recommend=folder / "top.parquet", top=TOP, **options)
    except recmill.NotPromotedError as error:
        return error.result


def status_of_corrupted_run(folder: Path, model: str, settings: dict[str, Any]) -> str:
    """Run on the corrupted file, and undo the run if its model was promoted."""
    promotion = run_nightly(folder, model, settings).promotion
    if promotion.status == "promoted":
        recmill.Store(folder / "data").rollback(promotion.name)
        recmill.Store(folder / "data").rollback(promotion.name, lift=True)
    return promotion.status


def replay(lines: pl.DataFrame, folder: Path, arguments: argparse.Namespace) -> None:
    settings = recipe_settings() | {"source.interactions": "log"} | parse_assignments(arguments.set, offline=True)
    repeats, purchases = bool(load_recipe("custom", settings).events.repeats), purchases_in(lines)
    step, arrived, results = timedelta(arguments.days), datetime.min, []
    (folder / "shop/log").mkdir(parents=True)
    print(f"| Run | The gate | Customers | {arguments.model} | Most bought in {POPULAR_DAYS} days |\n{'| --- ' * 5}|")
    for now in (END - step * runs_left for runs_left in range(arguments.runs, 0, -1)):
        os.environ[NOW_VARIABLE] = now.isoformat()
        new, file = lines.filter(TIME.is_between(arrived, now, "left")), folder / f"shop/log/{now:%Y%m%d}.parquet"
        corrupted = ""
        if arguments.corrupt and results and new.height:
            new.with_columns(pl.col("StockCode").shuffle(seed=0)).write_parquet(file)
            corrupted = f" (corrupted: {status_of_corrupted_run(folder, arguments.model, settings)})"
        if new.height:
            new.write_parquet(file)
        promotion, arrived = run_nightly(folder, arguments.model, settings).promotion, now
        if not promotion.in_service:
            raise SystemExit(f"No model is in service on {now:%Y-%m-%d}. {' '.join(promotion.reasons)}")

        past = purchases.filter(TIME.lt(now))
        wanted = purchases.filter(TIME.is_between(now, now + step, "left")).select(PAIR).unique()
        wanted = wanted.join(past, on="user_id", how="semi")
        wanted = wanted if repeats else wanted.join(past, on=PAIR, how="anti")
        gate = ", ".join(found["verdict"] for found in promotion.comparisons)
        row = f"| {now:%Y-%m-%d} | {promotion.status}: {gate}{corrupted} |"
        # The shop is closed on Saturdays.
        if wanted.is_empty():
            print(f"{row} 0 | | |", flush=True)
            continue
        popular = popular_lists(past, wanted.select("user_id").unique(), now, repeats)
        results.append([ndcg_by_user(lists, wanted) for lists in (pl.read_parquet(folder / "top.parquet"), popular)])
        print(
            f"{row} {len(results[-1][0]):,} | {results[-1][0].mean():.4f} | {results[-1][1].mean():.4f} |", flush=True
        )
    served, baseline = (np.concatenate(values) for values in zip(*results, strict=True))
    print(f"| All | | {len(served):,} | {served.mean():.4f} | {baseline.mean():.4f} |")
    print(
        "\nNDCG@10. The difference is {difference:+.4f} ({low:+.4f} to {high:+.4f}).".format(
            **paired_test(served, baseline)
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="hybrid")
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--corrupt", action="store_true")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    logging.getLogger("recmill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        replay(pl.read_parquet(arguments.file), Path(folder), arguments)


if __name__ == "__main__":
    main()
