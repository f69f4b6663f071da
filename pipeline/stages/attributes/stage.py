"""Declare the settings, inputs and version of the attributes stage."""

from collections.abc import Sequence

from pipeline.config import schema
from pipeline.config.schema import ITEMS, USERS
from pipeline.config.section import Section, Size
from pipeline.stages.inputs import from_stage
from pipeline.store.stage import Stage


class AttributeSettings(Section):
    """The [attributes] section says how many years share one `year` attribute."""

    year_bucket: Size = 5
    """This many years share one `year` attribute."""


def attributes_stage(attributes: AttributeSettings, imdb_stages: Sequence[Stage]) -> Stage:
    """Return the stage that collects the attributes of the kept users and items.

    Args:
        attributes: The recipe's section.
        imdb_stages: The IMDb stages in order, or none. The last writes the credits, and the one before it the matches.
    """
    inputs = from_stage("read", schema.RAW_ITEMS, USERS.raw_fields, ITEMS.raw_fields)
    inputs |= from_stage("filter", USERS.index, ITEMS.index)
    if imdb_stages:
        *_, matches, credits = imdb_stages
        inputs |= from_stage(matches.name, schema.MATCHES) | from_stage(credits.name, schema.CREDITS)
    return Stage(
        "attributes",
        version=2,
        builder="pipeline.stages.attributes.builder:build",
        inputs=inputs,
        settings={"attributes": attributes},
    )
