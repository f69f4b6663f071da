"""Declare the inputs and version of the tags stage. It shares its settings with the read stage."""

from pipeline.stages.read.stage import Columns, SourceSettings
from pipeline.store.stage import RawInput, Stage, StageOutput


def read_tags_stage(file: StageOutput | RawInput, source: SourceSettings, columns: Columns) -> Stage:
    """Return the stage that reads one `file` of tags, in place of the read, filter and profiles stages."""
    return Stage(
        "tags",
        version=1,
        builder="pipeline.stages.read_tags.builder:build",
        inputs={"source": file},
        settings={"source": source.without_paths(), "columns": columns},
    )
