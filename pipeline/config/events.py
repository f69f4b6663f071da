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

    # A type with the weight 0 is left out, and one with a negative weight is a return.
    weights: Weights = Field(default_factory=dict)
    targets: Names = ()
    returns: Literal["cancel", "drop"] = "cancel"
    half_life_days: Annotated[float, Field(gt=0)] | None = None
    # If it is None, a held-out repeat counts although it is never listed, as in the published protocols.
    repeats: bool | None = None

    @model_validator(mode="after")
    def _check_targets_have_weights(self) -> Self:
        for name in self.targets if self.weights else ():
            if self.weights.get(event_key(name), 0) <= 0:
                raise ValueError(f"events.targets has {name!r}, so give it a positive weight in events.weights")
        return self
