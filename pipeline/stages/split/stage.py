"""Declare the settings, inputs and version of the split stage."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pipeline.config import schema
from pipeline.config.schema import ITEMS, USERS
from pipeline.config.section import Count, Section, Share
from pipeline.config.task import Task, predicts_lists
from pipeline.stages.inputs import from_stage
from pipeline.store.stage import Stage

SplitKind = Literal[
    "auto",
    "given-test",
    "user-ratio",
    "global-ratio",
    "k-fold",
    "time",
    "user-time",
    "leave-last-out",
    "cold-items",
    "hash",
]
# These kinds use the source's own split column.
GIVEN_KINDS = ("auto", "given-test")
# These kinds order the rows by their timestamps.
TIME_KINDS = ("time", "user-time", "leave-last-out")
# These kinds split each user's rows, and leave the user one for training.
PER_USER_KINDS = ("user-ratio", "user-time", "leave-last-out", "given-test")


class SplitSettings(Section):
    """The [split] section says how rows are held out. `valid` and `test` are shares, and 0 means no rows."""

    kind: SplitKind = "auto"
    valid: Share = 0.2
    test: Share = 0.2
    folds: Annotated[int, Field(ge=2, le=1000)] = 5
    fold: Count = 0

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.kind != "k-fold" and self.valid + self.test >= 1:
            raise ValueError("split.valid and split.test must add up to less than 1")
        if self.kind == "k-fold" and self.test and self.valid + 1 / self.folds >= 1:
            raise ValueError("split.valid and one of the split.folds must add up to less than 1")
        if self.fold >= self.folds:
            raise ValueError(f"split.fold counts from 0, so it must be below split.folds ({self.folds})")
        return self


def split_stage(split: SplitSettings, seed: int, task: Task) -> Stage:
    """Return the stage that splits the filtered interactions."""
    inputs = from_stage("filter", schema.OBSERVED)
    if split.kind == "hash":
        inputs |= from_stage("filter", USERS.index, ITEMS.index)
    return Stage(
        "split",
        version=5,
        builder="pipeline.stages.split.builder:build",
        inputs=inputs,
        settings={"split": split, "seed": seed} | ({"task": task} if predicts_lists(task) else {}),
    )
