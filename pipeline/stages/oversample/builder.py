"""Repeat the training rows of the rarer ratings or labels."""

import numpy as np
import polars as pl

from pipeline.config.schema import INTERACTIONS, LABEL, RATING, REPEAT, SPLIT, TRAIN
from pipeline.stages import tables
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, seed: int) -> StageReport:
    """Write the interactions with their new `repeat` column."""
    rows = balance_classes(tables.read(context, INTERACTIONS), generator(seed, "oversample"))
    tables.write(context, INTERACTIONS, rows)
    return {"oversample": {"added": int(rows[REPEAT].sum()) - rows.height}}


def balance_classes(rows: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """Set `repeat` so that every class has as many training rows as the largest class."""
    training = np.flatnonzero(rows[SPLIT] == TRAIN)
    targets = rows[LABEL if LABEL in rows.columns else RATING].to_numpy()[training]
    classes, sizes = np.unique(targets, return_counts=True)
    repeat = np.ones(rows.height, np.int32)
    for target, size in zip(classes, sizes, strict=True):
        members = training[targets == target]
        each, remainder = divmod(sizes.max(), size)
        repeat[members] = each
        repeat[rng.choice(members, remainder, replace=False)] += 1
    return rows.with_columns(pl.Series(REPEAT, repeat))
