"""Declare the [events] section, which the read, filter and split stages share."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pipeline.config.section import Names, Section

# This keeps a type's weight times the largest quantity within float32.
MAX_WEIGHT = 1e9


def event_key(name: str) -> str:
    """Normalise the name of an event type, so that Purchase and purchase compare equal."""
    return name.strip().lower()


def _with_event_keys(weights: Any) -> Any:
    if not isinstance(weights, dict):
        raise ValueError("give each type of event its weight, as in {view = 1, purchase = 5}")
    return {event_key(str(name)): weight for name, weight in weights.items()}


Weights = Annotated[
    dict[str, Annotated[float, Field(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]], BeforeValidator(_with_event_keys)
]


class EventSettings(Section):
    """The [events] section says how much each row of a log counts in training, and which rows evaluation counts."""

    weights: Weights = Field(default_factory=dict)
    """It gives each type of event its weight, as in `{view = 1, purchase = 5}`. A type with the weight 0 is left out,
    and one with a negative weight is a return. If it is not set, every type weighs 1. See
    docs/event-logs.md#types-and-weights."""
    targets: Names = ()
    """Evaluation counts only these types of event. If it is not set, it counts every type."""
    returns: Literal["cancel", "drop"] = "cancel"
    """With `cancel`, a return cancels the purchase before it. With `drop`, only the return itself is dropped. See
    docs/event-logs.md#returns."""
    half_life_days: Annotated[float, Field(gt=0)] | None = None
    """An event's weight halves for each period of this many days before the newest training row. If it is not set,
    weights do not decay."""
    repeats: bool | None = None
    """If it is true, items that a user already has may be recommended, and repeat purchases count in evaluation. If it
    is false, neither holds. If it is not set, they are not recommended and count as misses, as in the published
    protocols. See docs/event-logs.md#repeats."""

    @model_validator(mode="after")
    def _check_targets_have_weights(self) -> Self:
        for name in self.targets if self.weights else ():
            if self.weights.get(event_key(name), 0) <= 0:
                raise ValueError(f"events.targets has {name!r}, so give it a positive weight in events.weights")
        return self
