"""Declare the settings, inputs and version of the negatives stage."""

from typing import Annotated, Literal

from pydantic import Field

from pipeline.config import schema
from pipeline.config.schema import INTERACTIONS, ITEMS, USERS
from pipeline.config.section import Section
from pipeline.stages.inputs import from_stage
from pipeline.stages.split.stage import SplitSettings
from pipeline.store.stage import Stage


class NegativeSettings(Section):
    """The [negatives] section says how many negatives are sampled, and from which items."""

    per_positive: Annotated[float, Field(ge=0, le=10_000)] | None = None
    """This many negatives are drawn for each positive, and it may be a fraction. The default is 1, or 0 if the source
    has negatives of its own."""
    pool: Literal["not-positive", "unrated"] = "not-positive"
    """With `not-positive`, a negative is any item for which the user has no positive in the same or an earlier split.
    `unrated` also leaves out the items with low ratings, which makes the task easier."""
    sampling: Literal["uniform", "popularity"] = "uniform"
    """Negatives are drawn with equal chances, or by the items' popularity."""
    avoid_held_out: bool = False
    """Negatives avoid the positives of every split, as in GMCF's paper. That leaks the held-out pairs, and inflates the
    metrics over the catalogue. See docs/protocols.md#the-gmcf-papers-negatives."""


def negatives_stage(negatives: NegativeSettings, split: SplitSettings, seed: int) -> Stage:
    """Return the stage that adds sampled negatives to the split interactions."""
    inputs = from_stage("split", INTERACTIONS)
    if split.kind == "hash":
        inputs |= from_stage("filter", USERS.index, ITEMS.index)
    if negatives.pool == "unrated":
        inputs |= from_stage("filter", schema.SEEN)
    return Stage(
        "negatives",
        version=3,
        builder="pipeline.stages.negatives.builder:build",
        inputs=inputs,
        settings={"negatives": negatives, "split": split, "seed": seed},
    )
