"""The profiles stage: each user's and item's set of tags, without any that gives a held-out rating away."""

from typing import Literal

import polars as pl

from pipeline import tables
from pipeline.errors import RecmillError
from pipeline.schema import (
    INTERACTIONS,
    ITEM_IDX,
    PROFILE_TAGS,
    RAW_TAGS,
    SEEN,
    SIDES,
    SPLIT,
    TAG,
    TRAIN,
    USER_IDX,
)
from pipeline.store.stage import Job, Report


def build(job: Job, exclude: Literal["held-out", "rated"]) -> Report:
    tags = tables.read(job, RAW_TAGS)
    indexes = [tables.read(job, side.index) for side in SIDES]
    for side, index in zip(SIDES, indexes, strict=True):
        tags = tags.join(index, on=side.id, how="left", maintain_order="left")

    # A dropped user's tag still describes a kept item, and a kept user's tag on a dropped item that user.
    kept = tags.filter(pl.col(USER_IDX).is_not_null() | pl.col(ITEM_IDX).is_not_null())
    dropped = {"tag_of_no_kept_user_or_item": tags.height - kept.height}
    forbidden = {"tag_of_held_out_pair": tables.read(job, INTERACTIONS).filter(pl.col(SPLIT) != TRAIN)}
    if exclude == "rated":
        forbidden["tag_of_rated_pair"] = tables.read(job, SEEN)
    for reason, pairs in forbidden.items():
        allowed = kept.join(pairs, on=[USER_IDX, ITEM_IDX], how="anti", maintain_order="left")
        dropped[reason], kept = kept.height - allowed.height, allowed
    if kept.is_empty():
        raise RecmillError(
            f"None of the source's {tags.height:,} tags can go into a profile.\n"
            "Set word2vec.enabled=false and bert.enabled=false, or keep more users."
        )

    tables.write(job, PROFILE_TAGS, kept)
    counts = {"distinct_tags": kept[TAG].n_unique()}
    for side in SIDES:
        profiles = kept.select(side.idx, TAG).drop_nulls().unique().sort(side.idx, TAG)
        tables.write(job, side.profiles, profiles)
        counts[f"{side.name}s_with_tags"] = profiles[side.idx].n_unique()
    return {"dropped": dropped, "profiles": counts}
