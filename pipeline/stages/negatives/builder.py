"""Sample negatives for each user, without replacement, from the items that the kind of split allows.

By default the training negatives are drawn as if the held-out rows did not exist. If they avoided the held-out
positives, they would push down only wrong answers, and so inflate every metric that ranks the catalogue.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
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
from pipeline.progress import log
from pipeline.sorting import is_last_in_run, sort_by_index
from pipeline.stages import tables
from pipeline.stages.negatives.sampler import Items, ItemSampler
from pipeline.stages.negatives.stage import NegativeSettings
from pipeline.stages.randomness import generator
from pipeline.stages.split.pair_hash import SPLIT_NAMES, PairHash
from pipeline.stages.split.stage import TIME_KINDS, SplitSettings
from pipeline.store.stage import BuildContext, StageReport

_PAIR = [USER_IDX, ITEM_IDX]
# The negatives of each split avoid the rows of these splits.
_KNOWN_SPLITS = {TRAIN: (TRAIN,), VALID: (TRAIN, VALID), TEST: (TRAIN, VALID, TEST)}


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
    # These are the users who had too few candidate items, and the number of negatives that they lack in all.
    users_short: frozenset[int]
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
    seen = tables.read(context, SEEN) if negatives.pool == "unrated" else None
    draw = sample_jointly if negatives.avoid_held_out else sample_by_split
    sample = draw(rows, seen, per_positive, split.kind, negatives.sampling, pair_hash, seed)
    # Sorting by user and item keeps a row's position from revealing its label or split.
    rows = sort_by_index(pl.concat([rows, sample.negatives]).drop(ROW_ID), USER_IDX, ITEM_IDX)
    tables.write(context, INTERACTIONS, rows.with_row_index(ROW_ID))
    if sample.shortfall:
        log.warning(
            "negatives: %d fewer than asked for, because %d user(s) have too few items left to draw from",
            sample.shortfall,
            len(sample.users_short),
        )
    return {
        "negatives": {
            "drawn": sample.negatives.height,
            "shortfall": sample.shortfall,
            "users_short": len(sample.users_short),
            "avoid_held_out": negatives.avoid_held_out and not sample.negatives.is_empty(),
        }
    }


def sample_by_split(
    rows: pl.DataFrame,
    seen: pl.DataFrame | None,
    per_positive: float,
    kind: str,
    sampling: str,
    pair_hash: PairHash | None,
    seed: int,
) -> SampledNegatives:
    """Sample each split's negatives, avoiding only the rows of that split and of the earlier ones.

    A drawn pair may therefore be a positive of a later split. It may also be drawn again there: if it could not, a
    held-out pair that training has as a negative would always be a positive.

    Args:
        rows: The interactions with their labels and splits, sorted by user and item.
        seen: The rated pairs if they are left out of the pool, sorted likewise, and otherwise None.
        per_positive: The number of negatives for each positive, which may be a fraction.
        kind: The recipe's `split.kind`.
        sampling: The recipe's `negatives.sampling`.
        pair_hash: The split's hash if its kind is `hash`, and otherwise None.
        seed: The recipe's seed.
    """
    if not per_positive:
        return SampledNegatives(rows.clear(), frozenset(), 0)
    # A low rating was dropped before the split, so it belongs to no split, and all of them know it.
    low_ratings = None if seen is None else seen.join(rows, on=_PAIR, how="anti")
    samples = []
    for split, known_splits in _KNOWN_SPLITS.items():
        own = rows.filter(pl.col(SPLIT) == split)
        known = rows.select(*_PAIR, SPLIT).filter(pl.col(SPLIT).is_in(known_splits)).drop(SPLIT)
        # Both held-out splits draw from the whole catalogue, so that their metrics are comparable.
        sampler = _item_sampler(rows, own if split == TRAIN or kind == "cold-items" else rows, sampling)
        # No pair that hashes to training is a held-out positive, so drawing only those would avoid them all.
        group = SamplingGroup((split,), sampler, None if split == TRAIN else pair_hash)
        excluded = known if low_ratings is None else sort_by_index(pl.concat([known, low_ratings]), *_PAIR)
        positives, rng = own.filter(pl.col(LABEL) == 1), generator(seed, "negatives", split)
        samples.append(sample_negatives(positives, excluded, [group], per_positive, rng, carry_fractions=True))
    return SampledNegatives(
        pl.concat(sample.negatives for sample in samples),
        frozenset(user for sample in samples for user in sample.users_short),
        sum(sample.shortfall for sample in samples),
    )


def sample_jointly(
    rows: pl.DataFrame,
    seen: pl.DataFrame | None,
    per_positive: float,
    kind: str,
    sampling: str,
    pair_hash: PairHash | None,
    seed: int,
) -> SampledNegatives:
    """Sample negatives that avoid the rows of all splits and each other, as GMCF's paper does.

    The arguments are those of `sample_by_split`.
    """

    def sampler(split: str | None = None) -> ItemSampler:
        return _item_sampler(rows, rows.filter(pl.col(SPLIT) == split) if split else rows, sampling)

    # Held-out splits come first, so that their negatives do not depend on those of training.
    if kind == "cold-items":
        groups = [SamplingGroup((split,), sampler(split)) for split in SPLIT_NAMES]
    elif kind in TIME_KINDS:
        groups = [SamplingGroup((TEST, VALID), sampler()), SamplingGroup((TRAIN,), sampler(TRAIN))]
    elif pair_hash:
        groups = [SamplingGroup((split,), sampler(), pair_hash) for split in SPLIT_NAMES]
    else:
        groups = [SamplingGroup(SPLIT_NAMES, sampler())]
    positives, excluded = rows.filter(pl.col(LABEL) == 1), rows if seen is None else seen
    return sample_negatives(positives, excluded, groups, per_positive, generator(seed, "negatives"))


def _item_sampler(rows: pl.DataFrame, candidates: pl.DataFrame, sampling: str) -> ItemSampler:
    """Return a sampler of the items in `candidates`. Popularity counts the training positives among `rows`."""
    items = candidates[ITEM_IDX].unique().sort().to_numpy().astype(np.int64)
    if sampling != "popularity":
        return ItemSampler(items)
    training = rows.filter(pl.col(SPLIT) == TRAIN, pl.col(LABEL) == 1)[ITEM_IDX].to_numpy()
    # Adding one lets an item without a training positive be sampled too.
    return ItemSampler(items, np.bincount(training, minlength=items.max(initial=0) + 1)[items] + 1.0)


def sample_negatives(
    positives: pl.DataFrame,
    excluded: pl.DataFrame,
    groups: Sequence[SamplingGroup],
    per_positive: float,
    rng: np.random.Generator,
    carry_fractions: bool = False,
) -> SampledNegatives:
    """Sample each user's negatives. Each copies the row of a positive, and so its split and timestamp.

    Args:
        positives: The positive rows, sorted by user and item.
        excluded: The pairs that must not be sampled, sorted likewise.
        groups: The groups of splits, in the order in which they sample.
        per_positive: The number of negatives for each positive, which may be a fraction.
        rng: The source of randomness.
        carry_fractions: Whether what rounding takes from one user goes to the next, which needs a single group.
            Without it, a tenth of a negative for each user's one test row would leave the test split none.
    """
    if not per_positive or positives.is_empty():
        return SampledNegatives(positives.clear(), frozenset(), 0)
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
            before = first_row if carry_fractions else 0
            wanted = int((before + len(positive_rows)) * per_positive + 0.5) - int(before * per_positive + 0.5)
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
    users_short = frozenset(users[shortfalls > 0].tolist())
    return SampledNegatives(negatives.cast(positives.schema), users_short, int(shortfalls.sum()))
