"""Name the files that a stage reads from earlier stages."""

from pipeline.config.schema import Table
from pipeline.store.stage import RawInput, StageOutput

# A builder finds each input under its key in `context.inputs`.
Inputs = dict[str, StageOutput | RawInput]


def from_stage(stage: str, *outputs: Table | str) -> Inputs:
    """Return the given tables or files of an earlier stage as inputs, keyed by file name."""
    files = [output.file if isinstance(output, Table) else output for output in outputs]
    return {file: StageOutput(stage, file) for file in files}
