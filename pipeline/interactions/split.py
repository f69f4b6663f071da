"""The split stage: training, validation and test rows."""

import numpy as np
import polars as pl

from pipeline import tables
from pipeline.interactions.rows import numbered
from pipeline.randomness import generator
from pipeline.recipe import Split
from pipeline.schema import INTERACTIONS, OBSERVED, REPEAT, SPLIT, TEST, TRAIN, USER_IDX, VALID
from pipeline.store.stage import Job, Report


def build(job: Job, split: Split, seed: int) -> Report:
    rows = assign_splits(tables.read(job, OBSERVED), split, generator(seed, "split"))
    tables.write(job, INTERACTIONS, numbered(rows.with_columns(pl.lit(1).alias(REPEAT))))
    return {}


def assign_splits(rows: pl.DataFrame, split: Split, rng: np.random.Generator) -> pl.DataFrame:
    """Random shares of each user's rows or of all rows, rounded to the nearest row. One always trains."""
    rows = rows.with_columns(pl.Series(SPLIT, rng.permutation(rows.height)))
    position, size = pl.col(SPLIT), pl.len()
    if split.kind == "user-ratio":
        position, size = position.rank("ordinal").over(USER_IDX) - 1, size.over(USER_IDX)

    def held_out(share: float) -> pl.Expr:
        return pl.min_horizontal((size * share + 0.5).floor(), size - 1)

    return rows.with_columns(
        pl.when(position < held_out(split.test))
        .then(pl.lit(TEST))
        .when(position < held_out(split.test + split.valid))
        .then(pl.lit(VALID))
        .otherwise(pl.lit(TRAIN))
        .alias(SPLIT)
    )
