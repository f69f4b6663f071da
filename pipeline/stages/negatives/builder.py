"""Sample negatives for each user, without replacement, from the items that the kind of split allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    ITEMS,
    LABEL,
    ROW_ID,
    SAMPLED,
    SEEN,
    SPLIT,
    TEST,
    TRAIN,
    USER_IDX,
    VALID,
)
from pipeline.ordering import is_last_in_run, sort_by_index
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.negatives.sampler import Items, ItemSampler
from pipeline.stages.negatives.stage import NegativeSettings
from pipeline.stages.randomness import generator
from pipeline.stages.split.pair_hash import SPLIT_NAMES, PairHash
from pipeline.stages.split.stage import TIME_KINDS, SplitSettings
from pipeline.store.stage import BuildContext, StageReport


@dataclass(frozen=True)
class SamplingGroup:
    """The positives of a group's splits get their negatives together, from one sampler."""

    splits: tuple[str, ...]
    sampler: ItemSampler
    # If it is set, the group has one split, and only pairs that hash to that split are sampled.
    pair_hash: PairHash | None = None

    def hashes_to_split(self, user: int, items: Items) -> NDArray[np.bool_]:
        """Return an (items,) mask of the items whose pair with `user` hashes to the group's split."""
        assert self.pair_hash
        return np.asarray(self.pair_hash.splits([user], items) == SPLIT_NAMES.index(self.splits[0]))


@dataclass(frozen=True)
class SampledNegatives:
    """This holds the sampled rows, and counts what could not be sampled."""

    negatives: pl.DataFrame
    # These count the users who had too few candidate items, and the negatives that they lack in all.
    users_short: int
    shortfall: int


def build(context: BuildContext, negatives: NegativeSettings, split: SplitSettings, seed: int) -> StageReport:
    """Write the interactions with their sampled negatives. Ratings pass through unchanged."""
    rows = tables.read(context, INTERACTIONS)
    if LABEL not in rows.columns:
        if negatives.per_positive:
            log.warning("negatives: none are drawn for ratings. Set task=labels to turn ratings into positives.")
        tables.write(context, INTERACTIONS, rows)
        return {}
    per_positive = negatives.per_positive
    if per_positive is None:
        # A log that has its own negatives needs no more.
        per_positive = 1.0 if rows[LABEL].min() == 1 else 0.0
    pair_hash = PairHash.from_context(context, split, seed) if split.kind == "hash" else None
    groups = sampling_groups(rows, tables.read(context, ITEMS.index).height, split.kind, negatives.sampling, pair_hash)
    excluded = tables.read(context, SEEN) if negatives.pool == "unrated" else rows
    sample = sample_negatives(
        rows.filter(pl.col(LABEL) == 1), excluded, groups, per_positive, generator(seed, "negatives")
    )
    # Sorting by user and item keeps a row's position from revealing its label or split.
    rows = sort_by_index(pl.concat([rows, sample.negatives]).drop(ROW_ID), USER_IDX, ITEM_IDX)
    tables.write(context, INTERACTIONS, rows.with_row_index(ROW_ID))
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


def sampling_groups(
    rows: pl.DataFrame, n_items: int, kind: str, sampling: str, pair_hash: PairHash | None
) -> list[SamplingGroup]:
    """Group the splits by the items that their negatives may come from.

    Held-out splits come first, so that their negatives do not depend on those of training.

    Args:
        rows: The interactions, with their labels and splits.
        n_items: The size of the catalogue.
        kind: The recipe's `split.kind`.
        sampling: The recipe's `negatives.sampling`.
        pair_hash: The split's hash if its kind is `hash`, and otherwise None.
    """
    training = rows.filter(pl.col(SPLIT) == TRAIN, pl.col(LABEL) == 1)
    # Adding one lets an item without a training positive be sampled too.
    popularity = np.bincount(training[ITEM_IDX].to_numpy(), minlength=n_items).astype(np.float64) + 1

    def sampler(split: str | None = None) -> ItemSampler:
        candidates = rows.filter(pl.col(SPLIT) == split)[ITEM_IDX] if split else np.arange(n_items)
        items = np.unique(np.asarray(candidates, np.int64))
        return ItemSampler(items, popularity[items] if sampling == "popularity" else None)

    if kind == "cold-items":
        return [SamplingGroup((split,), sampler(split)) for split in SPLIT_NAMES]
    if kind in TIME_KINDS:
        return [SamplingGroup((TEST, VALID), sampler()), SamplingGroup((TRAIN,), sampler(TRAIN))]
    if pair_hash:
        return [SamplingGroup((split,), sampler(), pair_hash) for split in SPLIT_NAMES]
    return [SamplingGroup(SPLIT_NAMES, sampler())]


def sample_negatives(
    positives: pl.DataFrame,
    excluded: pl.DataFrame,
    groups: Sequence[SamplingGroup],
    per_positive: float,
    rng: np.random.Generator,
) -> SampledNegatives:
    """Sample each user's negatives. Each copies the row of a positive, and so its split and timestamp.

    Args:
        positives: The positive rows, sorted by user and item.
        excluded: The pairs that must not be sampled, sorted likewise.
        groups: The groups of splits, in the order in which they sample.
        per_positive: The number of negatives for each positive, which may be a fraction.
        rng: The source of randomness.
    """
    if not per_positive or positives.is_empty():
        return SampledNegatives(positives.clear(), 0, 0)
    users, first_rows, counts = np.unique(positives[USER_IDX].to_numpy(), return_index=True, return_counts=True)
    excluded = excluded.select(USER_IDX, ITEM_IDX).filter(is_last_in_run(USER_IDX, ITEM_IDX))
    excluded_users, excluded_items = excluded[USER_IDX].to_numpy(), excluded[ITEM_IDX].to_numpy()
    starts = np.searchsorted(excluded_users, users, "left")
    ends = np.searchsorted(excluded_users, users, "right")
    group_masks = [positives[SPLIT].is_in(group.splits).to_numpy() for group in groups]

    items, source_rows, shortfalls = [], [], np.zeros(len(users), np.int64)
    for number, (user, first_row, count) in enumerate(zip(users, first_rows, counts, strict=True)):
        user_excluded = excluded_items[starts[number] : ends[number]]
        for group, in_group in zip(groups, group_masks, strict=True):
            positive_rows = first_row + np.flatnonzero(in_group[first_row : first_row + count])
            wanted = int(len(positive_rows) * per_positive + 0.5)
            is_allowed = partial(group.hashes_to_split, user) if group.pair_hash else None
            drawn = group.sampler.sample(wanted, user_excluded, rng, is_allowed)
            items.append(drawn)
            # The positives take turns in random order, so that a remainder or a shortfall favours no split.
            source_rows.append(np.resize(positive_rows[rng.permutation(len(positive_rows))], len(drawn)))
            shortfalls[number] += wanted - len(drawn)
            if group is not groups[-1]:
                user_excluded = np.union1d(user_excluded, drawn)
    negatives = positives[np.concatenate(source_rows)].with_columns(
        pl.Series(ITEM_IDX, np.concatenate(items)), pl.lit(0).alias(LABEL), pl.lit(True).alias(SAMPLED)
    )
    return SampledNegatives(negatives.cast(positives.schema), int(np.count_nonzero(shortfalls)), int(shortfalls.sum()))
