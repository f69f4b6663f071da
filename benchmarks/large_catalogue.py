"""The time and memory of list models with 200,000 items, on a synthetic log.

From the repository's root:  python -m benchmarks.large_catalogue [MODEL]...
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import RECMILL, cost_of

USERS, ITEMS, EVENTS, GROUPS = 5_000, 200_000, 500_000, 500


def write_log(folder: Path) -> None:
    """Each user takes most items from one group, and in each group a few items are far more popular than the rest."""
    rng, group_size = np.random.default_rng(0), ITEMS // GROUPS
    user = rng.integers(USERS, size=EVENTS)
    group = np.where(rng.random(EVENTS) < 0.7, user % GROUPS, rng.integers(GROUPS, size=EVENTS))
    item = group * group_size + (group_size * rng.random(EVENTS) ** 2).astype(int)
    pl.DataFrame({"user_id": user, "item_id": item}).write_parquet(folder / "interactions.parquet")
    items = np.arange(ITEMS)
    pl.DataFrame({"item_id": items, "category": items // (5 * group_size)}).write_parquet(folder / "items.parquet")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch) / "log").mkdir()
        write_log(source)
        options = ["--source", source, "--set=task=ranking", "--data-dir", scratch, "--no-prefect", "--json"]
        for model in sys.argv[1:] or ["item-knn", "hybrid"]:
            cost = cost_of(RECMILL, "train", "custom", "--model", model, *options)
            print(f"{model:12} {cost}  test NDCG@10 {json.loads(cost.output)['metrics']['test']['ndcg@10']:.4f}")


if __name__ == "__main__":
    main()
