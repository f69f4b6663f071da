"""Repeat the training rows of the rarer ratings or labels."""

from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import INTERACTIONS, LABEL, RATING, REPEAT, SPLIT, TRAIN
from pipeline.partitioned import Partitioned, value_counts
from pipeline.stages import tables
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport

# For each class, how often every training row counts, and a mask of the partition's ones that count once more.
Repeats = dict[float, tuple[int, NDArray[np.bool_]]]


def build(context: BuildContext, seed: int) -> StageReport:
    """Write the interactions with their new `repeat` column."""
    rows, added = balance_classes(tables.partitions(context, INTERACTIONS), generator(seed, "oversample"))
    tables.write_partitions(context, INTERACTIONS, rows)
    return {"oversample": {"added": added}}


def balance_classes(rows: Partitioned[pl.DataFrame], rng: np.random.Generator) -> tuple[Partitioned[pl.DataFrame], int]:
    """Set `repeat` so that every class has as many training rows as the largest. Also return the rows that it adds."""
    target = LABEL if LABEL in rows.columns else RATING
    counts = list(
        rows.map(lambda partition: dict(value_counts(partition.filter(pl.col(SPLIT) == TRAIN), target).rows()))
    )
    sizes = {value: [own.get(value, 0) for own in counts] for value in sorted(set().union(*counts))}
    largest = max(map(sum, sizes.values()), default=0)
    plans: list[Repeats] = [{} for _ in counts]
    for value, own_sizes in sizes.items():
        each, remainder = divmod(largest, sum(own_sizes))
        once_more = np.zeros(sum(own_sizes), np.bool_)
        once_more[rng.choice(len(once_more), remainder, replace=False)] = True
        for plan, own in zip(plans, np.split(once_more, np.cumsum(own_sizes[:-1])), strict=True):
            plan[value] = each, own
    added = sum(largest - sum(own_sizes) for own_sizes in sizes.values())
    return rows.map(partial(_set_repeats, target), Partitioned(plans)), added


def _set_repeats(target: str, rows: pl.DataFrame, plan: Repeats) -> pl.DataFrame:
    training = np.flatnonzero(rows.select(pl.col(SPLIT) == TRAIN).to_series())
    targets = rows[target].to_numpy()[training]
    repeat = np.ones(rows.height, np.int32)
    for value, (each, once_more) in plan.items():
        repeat[training[targets == value]] = each + once_more
    return rows.with_columns(pl.Series(REPEAT, repeat))
