"""Sample negatives for each user, without replacement, from the items that the kind of split allows.

By default the training negatives are drawn as if the held-out rows did not exist. If they avoided the held-out
positives, they would push down only wrong answers, and so inflate every metric that ranks the catalogue.

All users draw from the same random streams in turn, so the partitions are sampled one after another in one process.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    LABEL,
    SAMPLED,
    SEEN,
    SPLIT,
    TEST,
    TRAIN,
    USER_IDX,
    VALID,
)
from pipeline.partitioned import COUNT, count_by
from pipeline.progress import log
from pipeline.sorting import is_last_in_run, sort_by_index
from pipeline.stages import tables
from pipeline.stages.negatives.sampler import Items, ItemSampler
from pipeline.stages.negatives.stage import NegativeSettings
from pipeline.stages.parquet_partitions import read_users
from pipeline.stages.randomness import generator
from pipeline.stages.split.pair_hash import SPLIT_NAMES, PairHash
from pipeline.stages.split.stage import TIME_KINDS, SplitSettings
from pipeline.store.stage import BuildContext, StageReport

_PAIR = [USER_IDX, ITEM_IDX]
# The samplers know the whole dataset only by its counts of rows for each value of these.
_COUNTED = (ITEM_IDX, SPLIT, LABEL)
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


# It is given each partition's rows in turn, sorted by user and item. With them come their users' rated pairs if those
# are left out of the pool, sorted likewise, and otherwise None.
PartitionSampler = Callable[[pl.DataFrame, pl.DataFrame | None], SampledNegatives]


def build(context: BuildContext, negatives: NegativeSettings, split: SplitSettings, seed: int) -> StageReport:
    """Write the interactions with their sampled negatives. Ratings pass through unchanged."""
    labelled = tables.partitions(context, INTERACTIONS, *_COUNTED)
    if LABEL not in labelled.columns:
        if negatives.per_positive:
            log.warning("negatives: none are drawn for ratings. Set task=labels to turn ratings into positives.")
        tables.write_partitions(context, INTERACTIONS, tables.partitions(context, INTERACTIONS))
        return {}
    counts, per_positive = count_by(labelled, *_COUNTED), negatives.per_positive
    if per_positive is None:
        # A log that has its own negatives needs no more.
        per_positive = 1.0 if counts[LABEL].min() == 1 else 0.0
    pair_hash = PairHash.from_context(context, split, seed) if split.kind == "hash" else None
    make_sampler = joint_sampler if negatives.avoid_held_out else sampler_by_split
    sampler = make_sampler(counts, per_positive, split.kind, negatives.sampling, pair_hash, seed)
    totals = dict.fromkeys(["drawn", "shortfall", "users_short"], 0)

    def with_negatives() -> Iterator[pl.DataFrame]:
        for rows in tables.partitions(context, INTERACTIONS, growth=1 + per_positive):
            seen = read_users(context.inputs[SEEN.file], rows[USER_IDX]) if negatives.pool == "unrated" else None
            sample = sampler(rows, seen)
            totals["drawn"] += sample.negatives.height
            totals["shortfall"] += sample.shortfall
            totals["users_short"] += len(sample.users_short)
            # Sorting by user and item keeps a row's position from revealing its label or split.
            yield sort_by_index(pl.concat([rows, sample.negatives]), USER_IDX, ITEM_IDX)

    tables.write_partitions(context, INTERACTIONS, with_negatives())
    if totals["shortfall"]:
        log.warning(
            "negatives: %d fewer than asked for, because %d user(s) have too few items left to draw from",
            totals["shortfall"],
            totals["users_short"],
        )
    return {"negatives": {**totals, "avoid_held_out": negatives.avoid_held_out and totals["drawn"] > 0}}


def sampler_by_split(
    counts: pl.DataFrame, per_positive: float, kind: str, sampling: str, pair_hash: PairHash | None, seed: int
) -> PartitionSampler:
    """Sample each split's negatives, avoiding only the rows of that split and of the earlier ones.

    A drawn pair may therefore be a positive of a later split. It may also be drawn again there: if it could not, a
    held-out pair that training has as a negative would always be a positive.

    Args:
        counts: The COUNT of all interactions by item, split and label.
        per_positive: The number of negatives for each positive, which may be a fraction.
        kind: The recipe's `split.kind`.
        sampling: The recipe's `negatives.sampling`.
        pair_hash: The split's hash if its kind is `hash`, and otherwise None.
        seed: The recipe's seed.
    """
    groups = {}
    for split in _KNOWN_SPLITS:
        # Both held-out splits draw from the whole catalogue, so that their metrics are comparable.
        items = _item_sampler(counts, sampling, split if split == TRAIN or kind == "cold-items" else None)
        # No pair that hashes to training is a held-out positive, so drawing only those would avoid them all.
        groups[split] = SamplingGroup((split,), items, None if split == TRAIN else pair_hash)
    rngs = {split: generator(seed, "negatives", split) for split in _KNOWN_SPLITS}
    n_earlier = dict.fromkeys(_KNOWN_SPLITS, 0)

    def sample(rows: pl.DataFrame, seen: pl.DataFrame | None) -> SampledNegatives:
        if not per_positive:
            return SampledNegatives(rows.clear(), frozenset(), 0)
        # A low rating was dropped before the split, so it belongs to no split, and all of them know it.
        low_ratings = None if seen is None else seen.join(rows, on=_PAIR, how="anti")
        samples = []
        for split, known_splits in _KNOWN_SPLITS.items():
            known = rows.select(*_PAIR, SPLIT).filter(pl.col(SPLIT).is_in(known_splits)).drop(SPLIT)
            excluded = known if low_ratings is None else sort_by_index(pl.concat([known, low_ratings]), *_PAIR)
            positives = rows.filter(pl.col(SPLIT) == split, pl.col(LABEL) == 1)
            samples.append(
                sample_negatives(positives, excluded, [groups[split]], per_positive, rngs[split], n_earlier[split])
            )
            n_earlier[split] += positives.height
        return SampledNegatives(
            pl.concat(each.negatives for each in samples),
            frozenset(user for each in samples for user in each.users_short),
            sum(each.shortfall for each in samples),
        )

    return sample


def joint_sampler(
    counts: pl.DataFrame, per_positive: float, kind: str, sampling: str, pair_hash: PairHash | None, seed: int
) -> PartitionSampler:
    """Sample negatives that avoid the rows of all splits and each other, as GMCF's paper does.

    The arguments are those of `sampler_by_split`.
    """
    items, rng = partial(_item_sampler, counts, sampling), generator(seed, "negatives")
    # Held-out splits come first, so that their negatives do not depend on those of training.
    if kind == "cold-items":
        groups = [SamplingGroup((split,), items(split)) for split in SPLIT_NAMES]
    elif kind in TIME_KINDS:
        groups = [SamplingGroup((TEST, VALID), items(None)), SamplingGroup((TRAIN,), items(TRAIN))]
    elif pair_hash:
        groups = [SamplingGroup((split,), items(None), pair_hash) for split in SPLIT_NAMES]
    else:
        groups = [SamplingGroup(SPLIT_NAMES, items(None))]

    def sample(rows: pl.DataFrame, seen: pl.DataFrame | None) -> SampledNegatives:
        positives, excluded = rows.filter(pl.col(LABEL) == 1), rows if seen is None else seen
        return sample_negatives(positives, excluded, groups, per_positive, rng)

    return sample


def _item_sampler(counts: pl.DataFrame, sampling: str, split: str | None) -> ItemSampler:
    """Return a sampler of the items of one split, or of all. Popularity counts the training positives."""
    candidates = counts.filter(pl.col(SPLIT) == split) if split else counts
    items = candidates[ITEM_IDX].unique().sort().to_numpy().astype(np.int64)
    if sampling != "popularity":
        return ItemSampler(items)
    training = counts.filter(pl.col(SPLIT) == TRAIN, pl.col(LABEL) == 1)
    popularity = np.bincount(training[ITEM_IDX].to_numpy(), training[COUNT].to_numpy(), items.max(initial=0) + 1)
    # Adding one lets an item without a training positive be sampled too.
    return ItemSampler(items, popularity[items] + 1.0)


def sample_negatives(
    positives: pl.DataFrame,
    excluded: pl.DataFrame,
    groups: Sequence[SamplingGroup],
    per_positive: float,
    rng: np.random.Generator,
    n_earlier: int | None = None,
) -> SampledNegatives:
    """Sample each user's negatives. Each copies the row of a positive, and so its split and timestamp.

    Args:
        positives: The positive rows, sorted by user and item.
        excluded: The pairs that must not be sampled, sorted likewise.
        groups: The groups of splits, in the order in which they sample.
        per_positive: The number of negatives for each positive, which may be a fraction.
        rng: The source of randomness.
        n_earlier: The number of positives in the earlier partitions. If it is given, what rounding takes from one user
            goes to the next, which needs a single group. Without that, a tenth of a negative for each user's one test
            row would leave the test split none.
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
            before = 0 if n_earlier is None else n_earlier + first_row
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
