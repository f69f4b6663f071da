"""Declare the settings, inputs and version of the oversample stage."""

from pipeline.config.schema import INTERACTIONS
from pipeline.config.section import Section
from pipeline.stages.inputs import from_stage
from pipeline.store.stage import Stage


class OversampleSettings(Section):
    """The [oversample] section turns oversampling on."""

    enabled: bool = False
    """It repeats training rows until every rating or label is as common as the commonest."""


def oversample_stage(interactions: Stage, seed: int) -> Stage:
    """Return the stage that oversamples the rows that the stage `interactions` writes."""
    return Stage(
        "oversample",
        version=1,
        builder="pipeline.stages.oversample.builder:build",
        inputs=from_stage(interactions.name, INTERACTIONS),
        settings={"seed": seed},
    )
