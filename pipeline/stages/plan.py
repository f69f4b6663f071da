"""Decide which stages a recipe runs, and in which order."""

from pathlib import Path

from pipeline.config.recipe import Recipe
from pipeline.config.schema import EVENT, WEIGHT
from pipeline.config.task import check_task, predicts_lists, stores_negatives
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import IMDB_AKAS
from pipeline.stages.assemble.stage import DATASET, EMBEDDINGS, dataset_stage, embeddings_folder_stage
from pipeline.stages.attributes.stage import attributes_stage
from pipeline.stages.audit.stage import audit_stage
from pipeline.stages.embeddings.stage import (
    TRAIN_VECTORS,
    bert_stage,
    convert_word_vectors_stage,
    encoder_inputs,
    profiles_stage,
    train_word_vectors_stage,
    word2vec_stage,
)
from pipeline.stages.filter.stage import filter_stage
from pipeline.stages.generate.stage import generate_stage
from pipeline.stages.imdb.stage import corrections_stage, credits_stage, match_stage, search_stage
from pipeline.stages.item_texts.stage import ITEM_TEXTS_STAGE, item_texts_stage, names_tags
from pipeline.stages.negatives.stage import negatives_stage
from pipeline.stages.oversample.stage import oversample_stage
from pipeline.stages.raw_inputs import RawInputs
from pipeline.stages.read.stage import SOURCE, read_stage
from pipeline.stages.read_tags.stage import read_tags_stage
from pipeline.stages.split.stage import split_stage
from pipeline.store.stage import Stage

__all__ = ["DATASET", "EMBEDDINGS", "dataset_stages", "embedding_stages"]


def dataset_stages(recipe: Recipe, raw_dir: Path, device: str = "auto") -> list[Stage]:
    """Return the stages that build a recipe's dataset, in order. Nothing is downloaded or built.

    Args:
        recipe: The settings of the dataset.
        raw_dir: The folder that holds downloads, and raw files that were placed by hand.
        device: Where the transformer encoders run: "auto", "cpu" or "cuda".

    Returns:
        The stages, each after those that it reads. The last writes the dataset folder.
    """
    _check_log_settings(recipe)
    raw = RawInputs(recipe, raw_dir)
    # The columns of a user's own tables are unknown until they are read, so the filter stage checks those.
    if not raw.release.takes_own_tables:
        check_task(recipe.task, raw.has_ratings)

    planned = (section.stage(recipe, raw, device) for section in recipe.encoders.values())
    item_encoders = [stage for stage in planned if stage]
    text_columns = recipe.text.columns if any(ITEM_TEXTS_STAGE in stage.upstream for stage in item_encoders) else ()

    stages = [generate_stage()] if raw.is_generated else []
    embeds_tags = recipe.word2vec.enabled or recipe.bert.enabled
    text_has_tags = raw.has_tags and names_tags(text_columns)
    uses_tags = bool(embeds_tags or text_has_tags or recipe.filter.min_tagged)
    stages.append(
        read_stage(raw.source, recipe.source, recipe.columns, recipe.split, recipe.task, text_columns, uses_tags)
    )
    if recipe.filter.min_tagged:
        raw.require_tags(remedy="filter.min_tagged=0")
    filtered = filter_stage(recipe.task, recipe.filter, recipe.labels, recipe.events)
    stages += [filtered, split_stage(recipe.split, recipe.seed, recipe.task, recipe.events)]
    if stores_negatives(recipe.task, recipe.labels.enabled, raw.has_ratings):
        stages.append(negatives_stage(recipe.negatives, recipe.split, recipe.seed))
    # The profiles read the interactions from before oversampling, so that turning it on embeds nothing again.
    interactions = stages[-1]
    if recipe.oversample.enabled and predicts_lists(recipe.task):
        log.warning("oversample.enabled is not used, because task=%s has no ratings or labels to balance.", recipe.task)
    elif recipe.oversample.enabled:
        stages.append(oversample_stage(interactions, recipe.seed))

    imdb_stages = _imdb_stages(recipe, raw)
    stages += [*imdb_stages, attributes_stage(recipe.attributes, imdb_stages)]

    if embeds_tags:
        raw.require_tags(remedy="word2vec.enabled=false and bert.enabled=false")
    if embeds_tags or text_has_tags:
        profiles = profiles_stage(interactions, recipe.profiles, recipe.split)
        stages += [profiles, *_tag_encoder_stages(recipe, raw, device, profiles=profiles, indexes=filtered)]
    if text_columns:
        stages.append(item_texts_stage(text_columns, recipe.columns.title, raw.has_tags))
    elif "columns" in recipe.text.model_fields_set and "enabled" not in recipe.text.model_fields_set:
        log.warning("text.columns is not used, because text.enabled is false.")
    stages += item_encoders

    stages.append(audit_stage(stages, recipe.portable()))
    stages.append(dataset_stage(stages, recipe.portable()))
    return stages


def embedding_stages(recipe: Recipe, raw_dir: Path, device: str = "auto") -> list[Stage]:
    """Return the stages that embed a single table of tags. The arguments are those of `dataset_stages`."""
    if unused := [*recipe.source.table_paths, *(["layout"] if recipe.source.layout else [])]:
        raise RecmillError(f"source.{unused[0]} does not change how tags are embedded.\nLeave it out.")
    raw = RawInputs(recipe, raw_dir)
    tags = read_tags_stage(raw.source[SOURCE], recipe.source, recipe.columns)
    stages = [tags, *_tag_encoder_stages(recipe, raw, device, profiles=tags, indexes=tags)]
    stages.append(embeddings_folder_stage(stages, recipe.portable()))
    return stages


def _check_log_settings(recipe: Recipe) -> None:
    """Refuse the settings of an event log under a task whose rows have no weights."""
    given = [f"columns.{name}" for name in (EVENT, WEIGHT) if getattr(recipe.columns, name)]
    given += [f"events.{name}" for name in recipe.events.model_dump(exclude_defaults=True)]
    if given and not predicts_lists(recipe.task):
        raise RecmillError(
            f"{given[0]} describes a log of events, which task={recipe.task} does not read as one.\n"
            "Set task=ranking or task=next-item, or leave it out."
        )


def _imdb_stages(recipe: Recipe, raw: RawInputs) -> list[Stage]:
    if not recipe.imdb.enabled:
        if recipe.imdb.path or recipe.imdb.corrections:
            log.warning("IMDb is not used, because imdb.enabled is false.")
        return []
    title_files = raw.imdb_files("title.basics", IMDB_AKAS)
    stages = [match_stage(title_files)]
    if raw.searches_imdb():
        stages.append(search_stage(stages[-1], title_files))
    if corrections := raw.imdb_corrections():
        stages.append(corrections_stage(stages[-1], corrections))
    people_files = raw.imdb_files("title.crew", "title.principals", "name.basics")
    stages.append(credits_stage(stages[-1], people_files, recipe.imdb))
    return stages


def _tag_encoder_stages(recipe: Recipe, raw: RawInputs, device: str, profiles: Stage, indexes: Stage) -> list[Stage]:
    inputs = encoder_inputs(profiles, indexes)
    stages = []
    if recipe.word2vec.enabled:
        if recipe.word2vec.vectors == TRAIN_VECTORS:
            stages.append(train_word_vectors_stage(profiles, recipe.word2vec, recipe.seed))
        else:
            stages.append(convert_word_vectors_stage(raw.word_vectors()))
        stages.append(word2vec_stage(inputs))
    if recipe.bert.enabled:
        model = raw.transformer("bert", recipe.bert.model, recipe.bert.revision)
        stages.append(bert_stage(inputs, model, recipe.bert, device))
    return stages
