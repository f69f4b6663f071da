"""Build small tables of interactions."""

import numpy as np
import polars as pl

from pipeline.partitioned import Partitioned


def rng(seed=0):
    return np.random.default_rng(seed)


def by_user(rows, count=3):
    """The rows, which are sorted by user, as so many partitions. Some may be empty."""
    share = (pl.col("user_idx").rank("dense") - 1) * count // pl.col("user_idx").n_unique()
    return Partitioned([rows.filter(share == number) for number in range(count)])


def positives(pairs, split="train"):
    rows = pl.DataFrame(sorted(pairs), {"user_idx": pl.Int32, "item_idx": pl.Int32}, orient="row")
    return rows.with_columns(split=split if isinstance(split, pl.Series) else pl.lit(split), label=1, sampled=False)
