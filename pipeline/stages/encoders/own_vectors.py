"""Publish item vectors that the user computed elsewhere, from images for example."""

from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.config.schema import ITEM_ID, ITEMS
from pipeline.errors import RecmillError
from pipeline.stages.embeddings.item_encoder import EncoderSettings
from pipeline.stages.inputs import from_stage
from pipeline.store.local_inputs import LocalFile
from pipeline.store.stage import BuildContext, Stage, StageReport

if TYPE_CHECKING:
    from pipeline.config.recipe import Recipe
    from pipeline.stages.raw_inputs import RawInputs

_FILE = "own_vectors.path"


class OwnVectorSettings(EncoderSettings):
    """The [own_vectors] section names a Parquet file with the columns item_id and vector."""

    name = "own"

    path: Path | None = None
    """The item vectors in this Parquet file are added to the dataset. See docs/embeddings.md#your-own-vectors."""

    def stage(self, recipe: "Recipe", raw: "RawInputs", device: str) -> Stage | None:
        if not self.path:
            return None
        if not self.path.is_file():
            raise RecmillError(
                f"{_FILE}: {self.path} is not a file.\nGive a Parquet file with the columns item_id and vector."
            )
        inputs = from_stage("filter", ITEMS.index) | {_FILE: LocalFile(self.path)}
        return Stage(self.name, version=1, builder=f"{__name__}:build", inputs=inputs)


def build(context: BuildContext) -> StageReport:
    """Write the file's vectors in the order of the items, with zeros for an item that it lacks."""
    import numpy as np

    from pipeline.sources.tables.item_vectors import read_item_vectors
    from pipeline.stages import tables
    from pipeline.stages.embeddings.vectors import encoder_report, write_item_vectors

    ids = tables.read(context, ITEMS.index)[ITEM_ID]
    vectors, n_unused = read_item_vectors(context.inputs[_FILE], ids)
    write_item_vectors(context, "own", len(ids), lambda items: vectors[items])
    missing = ids.gather(np.flatnonzero(~vectors.any(axis=1)))
    warnings = []
    if len(missing):
        warnings.append(
            f"{_FILE} has no vector for {len(missing):,} of the {len(ids):,} items, such as {missing[0]!r}, so they "
            f"get zeros. {n_unused:,} of its rows are for no item of the dataset.\n"
            "Add the missing vectors, or check that the file spells the ids as the source does."
        )
    counts = {"items_without_vector": len(missing), "unused_rows": n_unused}
    return encoder_report("own", vectors.shape[1], 0, None, **counts, warnings=warnings)
