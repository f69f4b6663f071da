"""The negatives stage: for each user, items drawn uniformly and without replacement."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline import tables
from pipeline.interactions.rows import numbered
from pipeline.progress import log
from pipeline.randomness import generator
from pipeline.recipe import Negatives
from pipeline.schema import INTERACTIONS, ITEM_IDX, ITEMS, LABEL, SAMPLED, SEEN, USER_IDX
from pipeline.store.stage import Job, Report


@dataclass(frozen=True)
class Sample:
    negatives: pl.DataFrame
    # Users with fewer candidates than they wanted, and how many negatives they lack in all.
    users_short: int
    shortfall: int


def build(job: Job, negatives: Negatives, seed: int) -> Report:
    positives = tables.read(job, INTERACTIONS)
    excluded = tables.read(job, SEEN) if negatives.pool == "unrated" else positives
    n_items = tables.read(job, ITEMS.index).height
    sample = sample_negatives(positives, excluded, n_items, negatives.per_positive, generator(seed, "negatives"))
    tables.write(job, INTERACTIONS, numbered(pl.concat([positives, sample.negatives])))
    if sample.shortfall:
        log.warning(
            "negatives: %d fewer than asked for, because %d user(s) have too few items left to draw from",
            sample.shortfall,
            sample.users_short,
        )
    return {
        "negatives": {
            "drawn": sample.negatives.height,
            "shortfall": sample.shortfall,
            "users_short": sample.users_short,
        }
    }


def sample_negatives(
    positives: pl.DataFrame, excluded: pl.DataFrame, n_items: int, per_positive: float, rng: np.random.Generator
) -> Sample:
    """Each negative copies a positive's row, and so its split and time.

    Both tables are sorted by user and item, with no pair twice.
    """
    users, first_rows, counts = np.unique(positives[USER_IDX].to_numpy(), return_index=True, return_counts=True)
    excluded_users, excluded_items = excluded[USER_IDX].to_numpy(), excluded[ITEM_IDX].to_numpy()
    starts, ends = (np.searchsorted(excluded_users, users, side) for side in ("left", "right"))
    wanted = np.floor(counts * per_positive + 0.5).astype(np.int64)
    drawn = np.minimum(wanted, n_items - (ends - starts))

    items, parents = [], []
    for first_row, count, start, end, size in zip(first_rows, counts, starts, ends, drawn, strict=True):
        items.append(_draw_except(excluded_items[start:end], n_items, size, rng))
        # In turn and in random order, so that a remainder or a shortfall favours no split.
        parents.append(first_row + np.resize(rng.permutation(count), size))
    negatives = positives[np.concatenate(parents)].with_columns(
        pl.Series(ITEM_IDX, np.concatenate(items)), pl.lit(0).alias(LABEL), pl.lit(True).alias(SAMPLED)
    )
    return Sample(negatives.cast(positives.schema), int((drawn < wanted).sum()), int((wanted - drawn).sum()))


def _draw_except(excluded: NDArray[np.int32], n_items: int, size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    # Ranks among the allowed items are drawn, so nothing is rejected and no user can make this loop.
    ranks = rng.choice(n_items - len(excluded), size, replace=False)
    return ranks + np.searchsorted(excluded - np.arange(len(excluded)), ranks, side="right")
