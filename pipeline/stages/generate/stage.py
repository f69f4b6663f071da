"""Declare the generate stage, which has no settings and no inputs."""

from pipeline.store.stage import Stage

GENERATE = "generate"


def generate_stage() -> Stage:
    """Return the stage that writes the synthetic raw files."""
    return Stage(GENERATE, version=1, builder="pipeline.stages.generate.builder:build")
