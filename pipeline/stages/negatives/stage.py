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
    pool: Literal["not-positive", "unrated"] = "not-positive"
    sampling: Literal["uniform", "popularity"] = "uniform"
    # GMCF's paper keeps held-out pairs out of the training negatives, which leaks them into catalogue metrics.
    avoid_held_out: bool = False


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
