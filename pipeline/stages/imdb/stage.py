"""Declare the settings, inputs and versions of the IMDb stages."""

from pathlib import Path

from pipeline.config import schema
from pipeline.config.section import Count, Section
from pipeline.stages.inputs import Inputs, from_stage
from pipeline.store.stage import RawInput, Stage


class ImdbSettings(Section):
    """The [imdb] section says where IMDb's files are, how titles are matched and how many of the cast to keep."""

    enabled: bool = False
    """If it is true, each movie gets its directors and leading cast from IMDb as attributes. See docs/imdb.md."""
    path: Path | None = None
    """This folder of IMDb's TSV files, or this cinemagoer database, is read in place of the download. The flag `--imdb`
    sets it."""
    cast: Count = 3
    """Each movie gets this many of its cast, in billing order."""
    search: bool | None = None
    """If it is true, cinemagoer's search looks for the titles that are still unmatched. If it is not set, it is true
    for a database and false for TSV files."""
    corrections: Path | None = None
    """The IMDb ids in this file override any match. See docs/imdb.md#corrections."""


def match_stage(title_files: Inputs) -> Stage:
    """Return the stage that matches movies to IMDb's titles by link, or by exact title and year."""
    return Stage(
        "imdb-match",
        version=1,
        builder="pipeline.stages.imdb.matching:build",
        inputs=from_stage("read", schema.RAW_ITEMS) | title_files,
    )


def search_stage(matches: Stage, title_files: Inputs) -> Stage:
    """Return the stage that searches for the movies that the stage `matches` left unmatched."""
    inputs = from_stage("read", schema.RAW_ITEMS) | title_files | from_stage(matches.name, schema.MATCHES)
    return Stage("imdb-search", version=1, builder="pipeline.stages.imdb.search:build", inputs=inputs)


def corrections_stage(matches: Stage, corrections: RawInput) -> Stage:
    """Return the stage that overrides the output of the stage `matches` with a file of corrections."""
    inputs = from_stage("read", schema.RAW_ITEMS) | from_stage(matches.name, schema.MATCHES)
    inputs["imdb.corrections"] = corrections
    return Stage("imdb-corrections", version=1, builder="pipeline.stages.imdb.corrections:build", inputs=inputs)


def credits_stage(matches: Stage, people_files: Inputs, imdb: ImdbSettings) -> Stage:
    """Return the stage that looks up the directors and cast of the titles that the stage `matches` found."""
    return Stage(
        "imdb-credits",
        version=1,
        builder="pipeline.stages.imdb.credits:build",
        inputs=from_stage(matches.name, schema.MATCHES) | people_files,
        settings={"imdb": {"cast": imdb.cast}},
    )
