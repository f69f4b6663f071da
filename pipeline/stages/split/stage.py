"""Declare the settings, inputs and version of the split stage."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pipeline.config import schema
from pipeline.config.events import EventSettings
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
    "latest",
    "user-time",
    "leave-last-out",
    "cold-items",
    "hash",
]
# These kinds use the source's own split column.
GIVEN_KINDS = ("auto", "given-test")
# These kinds order the rows by their timestamps.
TIME_KINDS = ("time", "latest", "user-time", "leave-last-out")
# These kinds split each user's rows, and leave the user one for training.
PER_USER_KINDS = ("user-ratio", "user-time", "leave-last-out", "given-test")
# Each of these settings takes the place of a share under split.kind=time.
PERIOD_SETTINGS = ("valid_from", "test_from", "valid_days", "test_days")


def _to_utc(moment: Any) -> str:
    """Return a TOML date or its text as ISO 8601 in UTC, which is also the zone of a time that names none."""
    try:
        parsed = datetime.fromisoformat(str(moment).strip())
    except ValueError:
        raise ValueError("write a date as in 2024-03-01, or a time as in 2024-03-01T18:00:00+01:00") from None
    return (parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)).isoformat()


Moment = Annotated[str, BeforeValidator(_to_utc)]
Days = Annotated[float, Field(gt=0, le=100_000)]


class SplitSettings(Section):
    """The [split] section says how rows are held out. `valid` and `test` are shares, and 0 means no rows."""

    kind: SplitKind = "auto"
    """It says how the held-out rows are chosen. See docs/protocols.md#splits."""
    valid: Share = 0.2
    """This share of the rows is for validation."""
    test: Share = 0.2
    """This share of the rows is for the test. 0 gives a dataset for serving, under every kind of split. See
    docs/protocols.md#a-dataset-for-serving."""
    folds: Annotated[int, Field(ge=2, le=1000)] = 5
    """`k-fold` divides the rows into this many folds."""
    fold: Count = 0
    """`k-fold` tests on this fold, counted from 0."""
    valid_from: Moment | None = None
    """The validation period starts at this date or time, in place of a share. See docs/protocols.md#periods."""
    test_from: Moment | None = None
    """The test period starts at this date or time, in place of a share."""
    valid_days: Days | None = None
    """The validation period covers this many days, in place of a share."""
    test_days: Days | None = None
    """The test period covers the last so many days, in place of a share."""

    @property
    def has_periods(self) -> bool:
        """Return whether a date or a number of days says which rows are held out."""
        return any(getattr(self, name) for name in PERIOD_SETTINGS)

    @model_validator(mode="before")
    @classmethod
    def _split_periods_by_time(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not (given := [name for name in PERIOD_SETTINGS if values.get(name)]):
            return values
        if values.get("kind", "auto") not in ("auto", "time", "latest"):
            raise ValueError(f"split.{given[0]} needs split.kind=time, and not {values['kind']}")
        for split in ("valid", "test"):
            if {f"{split}_from", f"{split}_days"} <= set(given):
                raise ValueError(f"set either split.{split}_from or split.{split}_days")
        return values | {"kind": "time"}

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.kind != "k-fold" and self.valid + self.test >= 1:
            raise ValueError("split.valid and split.test must add up to less than 1")
        if self.kind == "k-fold" and self.test and self.valid + 1 / self.folds >= 1:
            raise ValueError("split.valid and one of the split.folds must add up to less than 1")
        if self.fold >= self.folds:
            raise ValueError(f"split.fold counts from 0, so it must be below split.folds ({self.folds})")
        if self.valid_from and self.test_from and self.valid_from >= self.test_from:
            raise ValueError("split.valid_from must be earlier than split.test_from")
        return self


def split_stage(split: SplitSettings, seed: int, task: Task, events: EventSettings) -> Stage:
    """Return the stage that splits the filtered interactions."""
    inputs = from_stage("filter", schema.OBSERVED)
    if split.kind == "hash":
        inputs |= from_stage("filter", USERS.index, ITEMS.index)
    settings: dict[str, Any] = {"split": split, "seed": seed}
    if predicts_lists(task):
        settings |= {
            "task": task,
            "events": EventSettings(half_life_days=events.half_life_days, repeats=events.repeats),
        }
    return Stage("split", version=5, builder="pipeline.stages.split.builder:build", inputs=inputs, settings=settings)
