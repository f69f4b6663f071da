"""The negatives stage: for each user, items drawn without replacement from those that the protocol allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.recipe import TIME_KINDS, Negatives, Split
from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    ITEMS,
    LABEL,
    SAMPLED,
    SEEN,
    SPLIT,
    TEST,
    TRAIN,
    USER_IDX,
    VALID,
)
from pipeline.ordering import ends_run
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.pair_hash import SPLIT_NAMES, PairHash
from pipeline.stages.randomness import generator
from pipeline.stages.rows import numbered
from pipeline.stages.sampler import Items, Pool
from pipeline.store.stage import BuildContext, StageReport


@dataclass(frozen=True)
class Draw:
    """The positives of these splits get their negatives together, from this pool."""

    splits: tuple[str, ...]
    pool: Pool
    # Only pairs that it gives to the one split are drawn.
    pair_hash: PairHash | None = None

    def admits(self, user: int, items: Items) -> NDArray[np.bool_]:
        assert self.pair_hash
        return np.asarray(self.pair_hash.splits([user], items) == SPLIT_NAMES.index(self.splits[0]))


@dataclass(frozen=True)
class Sample:
    negatives: pl.DataFrame
    # Users with fewer candidates than they wanted, and how many negatives they lack in all.
    users_short: int
    shortfall: int


def build(context: BuildContext, negatives: Negatives, split: Split, seed: int) -> StageReport:
    rows = tables.read(context, INTERACTIONS)
    if LABEL not in rows.columns:
        if negatives.per_positive:
            log.warning("negatives: none are drawn for ratings. labels.enabled=true makes positives of them.")
        tables.write(context, INTERACTIONS, rows)
        return {}
    per_positive = float(rows[LABEL].min() == 1) if negatives.per_positive is None else negatives.per_positive
    pair_hash = PairHash.of_indexes(context, split, seed) if split.kind == "hash" else None
    draws = plan_draws(rows, tables.read(context, ITEMS.index).height, split.kind, negatives.sampling, pair_hash)
    excluded = tables.read(context, SEEN) if negatives.pool == "unrated" else rows
    sample = sample_negatives(
        rows.filter(pl.col(LABEL) == 1), excluded, draws, per_positive, generator(seed, "negatives")
    )
    tables.write(context, INTERACTIONS, numbered(pl.concat([rows, sample.negatives])))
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


def plan_draws(rows: pl.DataFrame, n_items: int, kind: str, sampling: str, pair_hash: PairHash | None) -> list[Draw]:
    """Held-out rows draw first, so that what they get does not depend on what training took."""
    training = rows.filter(pl.col(SPLIT) == TRAIN, pl.col(LABEL) == 1)
    # Plus one, so that an item without a training positive can be drawn too.
    popularity = np.bincount(training[ITEM_IDX].to_numpy(), minlength=n_items).astype(np.float64) + 1

    def pool(split: str | None = None) -> Pool:
        of_split = rows.filter(pl.col(SPLIT) == split)[ITEM_IDX] if split else np.arange(n_items)
        items = np.unique(np.asarray(of_split, np.int64))
        return Pool(items, popularity[items] if sampling == "popularity" else None)

    if kind == "cold-items":
        return [Draw((split,), pool(split)) for split in SPLIT_NAMES]
    if kind in TIME_KINDS:
        return [Draw((TEST, VALID), pool()), Draw((TRAIN,), pool(TRAIN))]
    if pair_hash:
        return [Draw((split,), pool(), pair_hash) for split in SPLIT_NAMES]
    return [Draw(SPLIT_NAMES, pool())]


def sample_negatives(
    positives: pl.DataFrame,
    excluded: pl.DataFrame,
    draws: Sequence[Draw],
    per_positive: float,
    rng: np.random.Generator,
) -> Sample:
    """Each negative copies a positive's row, and so its split and time. Both tables are sorted by user and item."""
    if not per_positive or positives.is_empty():
        return Sample(positives.clear(), 0, 0)
    users, first_rows, counts = np.unique(positives[USER_IDX].to_numpy(), return_index=True, return_counts=True)
    excluded = excluded.select(USER_IDX, ITEM_IDX).filter(ends_run(USER_IDX, ITEM_IDX))
    excluded_users, excluded_items = excluded[USER_IDX].to_numpy(), excluded[ITEM_IDX].to_numpy()
    starts, ends = (np.searchsorted(excluded_users, users, side) for side in ("left", "right"))
    is_in_draw = [positives[SPLIT].is_in(draw.splits).to_numpy() for draw in draws]

    items, parents, lacking = [], [], np.zeros(len(users), np.int64)
    for number, (user, first_row, count) in enumerate(zip(users, first_rows, counts, strict=True)):
        barred = excluded_items[starts[number] : ends[number]]
        for draw, is_in in zip(draws, is_in_draw, strict=True):
            own = first_row + np.flatnonzero(is_in[first_row : first_row + count])
            wanted = int(len(own) * per_positive + 0.5)
            drawn = draw.pool.draw(wanted, barred, rng, partial(draw.admits, user) if draw.pair_hash else None)
            items.append(drawn)
            # In turn and in random order, so that a remainder or a shortfall favours no split.
            parents.append(np.resize(own[rng.permutation(len(own))], len(drawn)))
            lacking[number] += wanted - len(drawn)
            if draw is not draws[-1]:
                barred = np.union1d(barred, drawn)
    negatives = positives[np.concatenate(parents)].with_columns(
        pl.Series(ITEM_IDX, np.concatenate(items)), pl.lit(0).alias(LABEL), pl.lit(True).alias(SAMPLED)
    )
    return Sample(negatives.cast(positives.schema), int(np.count_nonzero(lacking)), int(lacking.sum()))
