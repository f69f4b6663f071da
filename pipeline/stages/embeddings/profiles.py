"""Collect each user's and each item's set of tags, leaving out any tag that could leak a held-out rating."""

from collections.abc import Mapping

import polars as pl

from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    PROFILE_TAGS,
    RAW_TAGS,
    SEEN,
    SIDES,
    SPLIT,
    SPLIT_KIND_KEY,
    TAG,
    TIMESTAMP,
    TRAIN,
    USER_IDX,
)
from pipeline.errors import RecmillError
from pipeline.partitioned import Partitioned
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.embeddings.stage import ProfileSettings
from pipeline.stages.split.stage import TIME_KINDS, SplitKind
from pipeline.stages.split.times import has_latest_period
from pipeline.store.stage import BuildContext, StageReport

_PAIR = [USER_IDX, ITEM_IDX]


def build(context: BuildContext, profiles: ProfileSettings, split: Mapping[str, SplitKind | None]) -> StageReport:
    """Write the usable tags and the profiles. `split["kind"]` is None unless the recipe splits by time."""
    # Under the list tasks, `auto` may have become a split by time, and such a split may go by the order of the file.
    kind = tables.read_metadata(context, INTERACTIONS, SPLIT_KIND_KEY) or split["kind"]
    columns = [USER_IDX, ITEM_IDX, SPLIT]
    if kind in TIME_KINDS:
        columns.append(TIMESTAMP)
    rows = tables.partitions(context, INTERACTIONS, *columns)
    has_times = TIMESTAMP in rows.columns
    if kind == "latest":
        # Without times, the split stage has fallen back on a random split.
        kind, has_times = "time", has_latest_period(rows)
    tags = tables.read(context, RAW_TAGS)
    for side in SIDES:
        tags = tags.join(tables.read(context, side.index), on=side.id, how="left", maintain_order="left")

    # A dropped user's tag still describes a kept item, and a tag on a dropped item still describes a kept user.
    kept = tags.filter(pl.col(USER_IDX).is_not_null() | pl.col(ITEM_IDX).is_not_null())
    dropped = {"tag_of_no_kept_user_or_item": tags.height - kept.height}
    excluded_pairs = {"tag_of_held_out_pair": rows.map(lambda partition: partition.filter(pl.col(SPLIT) != TRAIN))}
    if profiles.exclude == "rated":
        excluded_pairs["tag_of_rated_pair"] = tables.partitions(context, SEEN)
    for reason, pairs in excluded_pairs.items():
        allowed = kept.join(_tagged_pairs(pairs, kept), on=_PAIR, how="anti", maintain_order="left")
        dropped[reason], kept = kept.height - allowed.height, allowed
    if has_times:
        timed = kept.filter(pl.col(TIMESTAMP) > 0)
        earlier = tags_in_training_time(timed, pl.concat(rows.map(_first_and_last_times)), per_user=kind != "time")
        dropped |= {"tag_without_time": kept.height - timed.height, "tag_too_late": timed.height - earlier.height}
        if timed.height < kept.height:
            log.warning(
                "profiles: %d tags have no time, so a split by time leaves them out", dropped["tag_without_time"]
            )
        kept = earlier
    if kept.is_empty():
        reasons = "".join(f", {count:,} {reason}" for reason, count in dropped.items() if count)
        raise RecmillError(
            f"None of the source's tags can go into a profile: {tags.height:,} were read{reasons}.\n"
            "Set word2vec.enabled=false and bert.enabled=false and leave tags out of text.columns, or change the "
            "filter or the split."
        )

    tables.write(context, PROFILE_TAGS, kept)
    counts = {"distinct_tags": kept[TAG].n_unique()}
    for side in SIDES:
        profile = kept.select(side.idx, TAG).drop_nulls().unique().sort(side.idx, TAG)
        tables.write(context, side.profiles, profile)
        counts[f"{side.name}s_with_tags"] = profile[side.idx].n_unique()
    return {"dropped": dropped, "profiles": counts}


def _tagged_pairs(rows: Partitioned[pl.DataFrame], tags: pl.DataFrame) -> pl.DataFrame:
    """Return those of the rows' pairs that have a tag."""
    tagged = tags.select(_PAIR).unique()
    found: list[pl.DataFrame] = list(rows.map(lambda own: own.select(_PAIR).join(tagged, on=_PAIR, how="semi")))
    return pl.concat(found)


def _first_and_last_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Reduce the rows to each user's last time in training, and first time in each other split."""
    time = pl.when(pl.col(SPLIT).first() == TRAIN).then(pl.max(TIMESTAMP)).otherwise(pl.min(TIMESTAMP))
    return rows.group_by(USER_IDX, SPLIT).agg(time)


def tags_in_training_time(tags: pl.DataFrame, rows: pl.DataFrame, per_user: bool) -> pl.DataFrame:
    """Keep the tags that are no later than the last training row, and earlier than the first held-out row.

    Args:
        tags: The tags, with their timestamps and user indexes.
        rows: The users, timestamps and splits of the interactions, or of just those that bound each split.
        per_user: Whether to compare a tag with its own user's rows, instead of with all rows.
    """
    time, is_training = pl.col(TIMESTAMP), pl.col(SPLIT) == TRAIN
    last_training, first_held_out = time.filter(is_training).max(), time.filter(~is_training).min()
    # Without held-out rows, nothing can leak, so the cutoff is null.
    latest = pl.when(~is_training.all()).then(pl.min_horizontal(last_training, first_held_out - 1))
    if per_user:
        cutoffs = rows.group_by(USER_IDX).agg(latest=latest)
        tags = tags.join(cutoffs, on=USER_IDX, how="left", maintain_order="left")
    else:
        tags = tags.with_columns(latest=pl.lit(rows.select(latest).item(), pl.Int64))
    return tags.filter(pl.col("latest").is_null() | (time <= pl.col("latest")))
