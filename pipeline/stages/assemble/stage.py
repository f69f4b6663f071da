"""Declare which files a finished folder holds, and the stages that assemble it."""

from collections.abc import Sequence
from typing import Any

from pipeline.config import schema
from pipeline.config.schema import INTERACTIONS, ITEMS, USERS
from pipeline.stages.embeddings.item_encoder import find_encoders
from pipeline.stages.generate.stage import GENERATE
from pipeline.stages.inputs import Inputs, from_stage
from pipeline.stages.item_texts.stage import ITEM_TEXTS_STAGE
from pipeline.store.stage import Stage, StageOutput

DATASET, EMBEDDINGS = "dataset", "embeddings"

# These are the tables that each stage publishes. Where several stages write a table, the last one listed wins.
PUBLISHED = {
    "split": [INTERACTIONS],
    "negatives": [INTERACTIONS],
    "oversample": [INTERACTIONS],
    "filter": [schema.SEEN],
    "attributes": [USERS.table, ITEMS.table, USERS.attributes, ITEMS.attributes],
    "profiles": [schema.PROFILE_TAGS],
    "tags": [schema.PROFILE_TAGS, USERS.table, ITEMS.table],
    "word2vec": [schema.TAG_VECTORS["word2vec"], USERS.vectors("word2vec"), ITEMS.vectors("word2vec")],
    "bert": [schema.TAG_VECTORS["bert"], USERS.vectors("bert"), ITEMS.vectors("bert")],
    ITEM_TEXTS_STAGE: [schema.ITEM_TEXTS],
}


def dataset_stage(earlier: Sequence[Stage], recipe: dict[str, Any]) -> Stage:
    """Return the stage that assembles the dataset folder. `recipe` is `Recipe.portable()`."""
    return Stage(
        DATASET,
        version=5,
        builder="pipeline.stages.assemble.builder:build",
        inputs=published_files(earlier),
        settings={"recipe": recipe, "sources": _raw_input_names(earlier)},
        describes=tuple(stage.name for stage in earlier),
    )


def embeddings_folder_stage(earlier: Sequence[Stage], recipe: dict[str, Any]) -> Stage:
    """Return the stage that assembles a folder of embeddings without interactions."""
    return Stage(
        EMBEDDINGS,
        version=1,
        builder="pipeline.stages.assemble.builder:collect_files",
        inputs=published_files(earlier),
        settings={"recipe": recipe, "sources": _raw_input_names(earlier)},
        describes=tuple(stage.name for stage in earlier),
    )


def published_files(stages: Sequence[Stage]) -> Inputs:
    """Return the files that the finished folder takes from `stages`."""
    names = {stage.name for stage in stages}
    files: Inputs = {}
    of_encoders = {kind.name: [ITEMS.vectors(kind.name), *kind.other_tables] for kind in find_encoders().values()}
    for name, tables in (PUBLISHED | of_encoders).items():
        if name in names:
            files |= from_stage(name, *tables)
    if "read" in names:
        files |= from_stage("read", schema.ITEM_COLUMNS_FILE)
    if "imdb-match" in names:
        files |= from_stage("attributes", schema.IMDB_UNMATCHED_FILE)
    return files


def _raw_input_names(stages: Sequence[Stage]) -> dict[str, list[str]]:
    """Return, for each stage, the names of its inputs that are raw data. Generated files count as raw."""
    names = {}
    for stage in stages:
        names[stage.name] = [
            name
            for name, source in stage.inputs.items()
            if not isinstance(source, StageOutput) or source.stage == GENERATE
        ]
    return names
