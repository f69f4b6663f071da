"""The profiles stage: each user's and item's set of tags, without any that gives a held-out rating away."""

from typing import Literal

import polars as pl

from pipeline.config.recipe import SplitKind
from pipeline.config.schema import (
    INTERACTIONS,
    ITEM_IDX,
    PROFILE_TAGS,
    RAW_TAGS,
    SEEN,
    SIDES,
    SPLIT,
    TAG,
    TIMESTAMP,
    TRAIN,
    USER_IDX,
)
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, exclude: Literal["held-out", "rated"], time_split: SplitKind | None) -> StageReport:
    """`time_split` is the split's kind, if it goes by time."""
    rows = tables.read(context, INTERACTIONS, USER_IDX, ITEM_IDX, SPLIT, *[TIMESTAMP] * bool(time_split))
    tags = tables.read(context, RAW_TAGS)
    indexes = [tables.read(context, side.index) for side in SIDES]
    for side, index in zip(SIDES, indexes, strict=True):
        tags = tags.join(index, on=side.id, how="left", maintain_order="left")

    # A dropped user's tag still describes a kept item, and a kept user's tag on a dropped item that user.
    kept = tags.filter(pl.col(USER_IDX).is_not_null() | pl.col(ITEM_IDX).is_not_null())
    dropped = {"tag_of_no_kept_user_or_item": tags.height - kept.height}
    forbidden = {"tag_of_held_out_pair": rows.filter(pl.col(SPLIT) != TRAIN)}
    if exclude == "rated":
        forbidden["tag_of_rated_pair"] = tables.read(context, SEEN)
    for reason, pairs in forbidden.items():
        allowed = kept.join(pairs, on=[USER_IDX, ITEM_IDX], how="anti", maintain_order="left")
        dropped[reason], kept = kept.height - allowed.height, allowed
    if time_split:
        timed = kept.filter(pl.col(TIMESTAMP) > 0)
        earlier = tags_in_training_time(timed, rows, per_user=time_split != "time")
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
            "Set word2vec.enabled=false and bert.enabled=false, or change the filter or the split."
        )

    tables.write(context, PROFILE_TAGS, kept)
    counts = {"distinct_tags": kept[TAG].n_unique()}
    for side in SIDES:
        profiles = kept.select(side.idx, TAG).drop_nulls().unique().sort(side.idx, TAG)
        tables.write(context, side.profiles, profiles)
        counts[f"{side.name}s_with_tags"] = profiles[side.idx].n_unique()
    return {"dropped": dropped, "profiles": counts}


def tags_in_training_time(tags: pl.DataFrame, rows: pl.DataFrame, per_user: bool) -> pl.DataFrame:
    """Those no later than the last training row and before the first held-out one: of all rows, or of their user's."""
    time, trains = pl.col(TIMESTAMP), pl.col(SPLIT) == TRAIN
    latest = pl.when(~trains.all()).then(pl.min_horizontal(time.filter(trains).max(), time.filter(~trains).min() - 1))
    if per_user:
        cutoffs = rows.group_by(USER_IDX).agg(latest=latest)
        tags = tags.join(cutoffs, on=USER_IDX, how="left", maintain_order="left")
    else:
        tags = tags.with_columns(latest=pl.lit(rows.select(latest).item(), pl.Int64))
    return tags.filter(pl.col("latest").is_null() | (time <= pl.col("latest")))
