"""Build small tables of interactions."""

import numpy as np
import polars as pl


def rng(seed=0):
    return np.random.default_rng(seed)


def positives(pairs, split="train"):
    rows = pl.DataFrame(sorted(pairs), {"user_idx": pl.Int32, "item_idx": pl.Int32}, orient="row")
    return rows.with_columns(split=split if isinstance(split, pl.Series) else pl.lit(split), label=1, sampled=False)
