"""From a recipe to its ordered stages, and what each one reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.config import schema
from pipeline.config.recipe import GIVEN_KINDS, TIME_KINDS, TRAIN_VECTORS, Columns, Recipe
from pipeline.config.schema import INTERACTIONS, ITEMS, SIDES, USERS, Table
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import CUSTOM, IMDB_AKAS, without_secrets
from pipeline.stages.embeddings.encoder_source import HubEncoder, encoder_folder
from pipeline.stages.raw_inputs import GENERATE, Inputs, RawInputs
from pipeline.store.stage import RawInput, Stage, StageOutput

DATASET, EMBEDDINGS = "dataset", "embeddings"
# What a recipe calls the settings that builders know by another name.
RECIPE_NAMES = {
    "release": "source.name",
    "reading": "source",
    "use_split": "split.kind",
    "minimums": "filter",
    "binarize": "labels.enabled",
    "threshold": "labels.threshold",
    "cast": "imdb.cast",
    "year_bucket": "attributes.year_bucket",
    "exclude": "profiles.exclude",
    "time_split": "split.kind",
    "dimension": "word2vec.dimension",
    "epochs": "word2vec.epochs",
    "pooling": "bert.pooling",
    "precision": "bert.precision",
}


def dataset_stages(recipe: Recipe, raw_dir: Path, device: str = "auto") -> list[Stage]:
    """The last is the dataset folder."""
    plan = _Plan(recipe, raw_dir)
    plan.add_reading()
    plan.add_interactions()
    plan.add_attributes()
    if recipe.word2vec.enabled or recipe.bert.enabled:
        plan.add_profiles()
    plan.add_encoders(device)
    plan.add_audit()
    plan.add_dataset()
    return plan.stages


def embedding_stages(recipe: Recipe, raw_dir: Path, device: str = "auto") -> list[Stage]:
    """For a source that is one table of tags. The last is a folder with a dataset's embeddings and nothing else."""
    plan = _Plan(recipe, raw_dir)
    plan.add_tags_alone()
    plan.add_encoders(device)
    plan.stages.append(plan.gathering(EMBEDDINGS, 1, "assemble:gather", sources=plan.sources()))
    return plan.stages


def _of(stage: str, *tables: Table) -> Inputs:
    return {table.file: StageOutput(stage, table.file) for table in tables}


class _Plan:
    def __init__(self, recipe: Recipe, raw_dir: Path) -> None:
        self.recipe, self.raw_dir = recipe, raw_dir
        self.raw = RawInputs(recipe, raw_dir)
        self.stages: list[Stage] = []
        # The files of the dataset folder, each from the last stage so far that writes it.
        self.published: Inputs = {}
        # Profiles read these, because oversampling cannot change them.
        self.rows_before_oversampling: Inputs = {}
        # What the encoders read.
        self.profiles: Inputs = {}

    def add(self, name: str, version: int, builder: str, inputs: Inputs, **settings: Any) -> None:
        self.stages.append(Stage(name, version, f"pipeline.stages.{builder}", inputs, settings))

    def add_reading(self) -> None:
        recipe = self.recipe
        if self.raw.is_generated:
            self.add(GENERATE, 1, "generate:build", {})
        settings: dict[str, Any] = {"release": recipe.source.name, "reading": recipe.source.reading}
        if recipe.source.name == CUSTOM:
            settings |= {"columns": recipe.columns, "use_split": recipe.split.kind in GIVEN_KINDS}
        elif recipe.columns != Columns():
            raise RecmillError(f"The columns of {recipe.source.name} are fixed.\nUse columns.* with the recipe custom.")
        self.add("read", 3, "read:build", {"source": self.raw.source}, **settings)

    def add_interactions(self) -> None:
        recipe, labels = self.recipe, self.recipe.labels
        inputs = _of("read", schema.RAW_INTERACTIONS, USERS.raw_index, ITEMS.raw_index)
        if recipe.filter.min_tagged:
            self._require_tags("filter.min_tagged=0")
            inputs |= _of("read", schema.RAW_TAGS)
        if recipe.filter.listed_items:
            inputs |= _of("read", schema.RAW_ITEMS)
        threshold = labels.threshold if labels.enabled or recipe.filter.min_positives else None
        settings = {"minimums": recipe.filter, "binarize": labels.enabled, "threshold": threshold}
        self.add("filter", 2, "filter:build", inputs, **settings)

        ids = _of("filter", USERS.index, ITEMS.index) if recipe.split.kind == "hash" else {}
        inputs = _of("filter", schema.OBSERVED) | ids
        self.add("split", 2, "split:build", inputs, split=recipe.split, seed=recipe.seed)
        rows = _of("split", INTERACTIONS)
        if labels.enabled or not self.raw.release.has_ratings:
            inputs = rows | _of("filter", ITEMS.index) | ids
            if recipe.negatives.pool == "unrated":
                inputs |= _of("filter", schema.SEEN)
            settings = {"negatives": recipe.negatives, "split": recipe.split, "seed": recipe.seed}
            self.add("negatives", 2, "negatives:build", inputs, **settings)
            rows = _of("negatives", INTERACTIONS)
        self.rows_before_oversampling = rows
        if recipe.oversample.enabled:
            self.add("oversample", 1, "oversample:build", rows, seed=recipe.seed)
            rows = _of("oversample", INTERACTIONS)
        self.published |= rows | _of("filter", schema.SEEN)

    def add_attributes(self) -> None:
        inputs = _of("read", schema.RAW_ITEMS, USERS.raw_fields, ITEMS.raw_fields)
        inputs |= _of("filter", USERS.index, ITEMS.index)
        if self.recipe.imdb.enabled:
            inputs |= self._add_imdb()
            self.published[schema.IMDB_UNMATCHED_FILE] = StageOutput("attributes", schema.IMDB_UNMATCHED_FILE)
        elif self.recipe.imdb.path or self.recipe.imdb.corrections:
            log.warning("IMDb is not used, because imdb.enabled is false.")
        self.add("attributes", 2, "attributes:build", inputs, year_bucket=self.recipe.attributes.year_bucket)
        self.published |= _of("attributes", USERS.table, ITEMS.table, USERS.attributes, ITEMS.attributes)

    def _add_imdb(self) -> Inputs:
        """Returns the final matches and the credits."""
        items, titles = _of("read", schema.RAW_ITEMS), self.raw.imdb("title.basics", IMDB_AKAS)
        self.add("imdb-match", 1, "imdb.matching:build", items | titles)
        matches = _of("imdb-match", schema.MATCHES)
        if self.raw.searches_imdb():
            self.add("imdb-search", 1, "imdb.search:build", items | titles | matches)
            matches = _of("imdb-search", schema.MATCHES)
        if file := self.raw.corrections():
            self.add("imdb-corrections", 1, "imdb.corrections:build", items | matches | {"imdb.corrections": file})
            matches = _of("imdb-corrections", schema.MATCHES)
        people = self.raw.imdb("title.crew", "title.principals", "name.basics")
        self.add("imdb-credits", 1, "imdb.credits:build", matches | people, cast=self.recipe.imdb.cast)
        return matches | _of("imdb-credits", schema.CREDITS)

    def add_profiles(self) -> None:
        self._require_tags("word2vec.enabled=false and bert.enabled=false")
        exclude, kind = self.recipe.profiles.exclude, self.recipe.split.kind
        inputs = _of("read", schema.RAW_TAGS) | _of("filter", USERS.index, ITEMS.index) | self.rows_before_oversampling
        if exclude == "rated":
            inputs |= _of("filter", schema.SEEN)
        settings = {"exclude": exclude, "time_split": kind if kind in TIME_KINDS else None}
        self.add("profiles", 1, "embeddings.profiles:build", inputs, **settings)
        self.published |= _of("profiles", schema.PROFILE_TAGS)
        self.profiles = _of("profiles", USERS.profiles, ITEMS.profiles) | _of("filter", USERS.index, ITEMS.index)

    def add_tags_alone(self) -> None:
        settings = {"reading": self.recipe.source.reading, "columns": self.recipe.columns}
        self.add("tags", 1, "read_tags:build", {"source": self.raw.source}, **settings)
        self.published |= _of("tags", schema.PROFILE_TAGS, USERS.table, ITEMS.table)
        self.profiles = _of("tags", USERS.profiles, ITEMS.profiles, USERS.index, ITEMS.index)

    def add_encoders(self, device: str) -> None:
        if self.recipe.word2vec.enabled:
            self._add_word2vec()
        if self.recipe.bert.enabled:
            self._add_bert(device)

    def _add_word2vec(self) -> None:
        word2vec = self.recipe.word2vec
        if word2vec.vectors == TRAIN_VECTORS:
            settings = {"dimension": word2vec.dimension, "epochs": word2vec.epochs, "seed": self.recipe.seed}
            tags = {schema.PROFILE_TAGS.file: self.published[schema.PROFILE_TAGS.file]}
            self.add("word-vectors", 1, "embeddings.word_vectors:train", tags, **settings)
        else:
            file = self.raw.word_vectors()
            self.add("word-vectors", 1, "embeddings.word_vectors:convert", {"word2vec.vectors": file})
        inputs = self.profiles | _of("word-vectors", schema.WORDS)
        inputs[schema.WORD_VECTORS_FILE] = StageOutput("word-vectors", schema.WORD_VECTORS_FILE)
        self.add("word2vec", 1, "embeddings.word2vec:build", inputs)
        self._publish_vectors("word2vec")

    def _add_bert(self, device: str) -> None:
        bert = self.recipe.bert
        is_folder = Path(bert.model).is_absolute()
        on_hub = HubEncoder(bert.model, bert.revision, self.raw_dir, self.recipe.download.offline)
        encoder = encoder_folder(Path(bert.model)) if is_folder else on_hub
        inputs = self.profiles | {"bert.model": encoder}
        settings = {"pooling": bert.pooling, "precision": bert.precision}
        options = {"device": device, "batch_tokens": bert.batch_tokens}
        module = "pipeline.stages.embeddings.bert"
        self.stages.append(
            Stage("bert", 1, f"{module}:build", inputs, settings, options, shard=f"{module}:build_shard")
        )
        self._publish_vectors("bert")

    def add_audit(self) -> None:
        recipe = self.recipe
        for bound, needed in (("min_imdb_coverage", "imdb"), ("max_oov_rate", "word2vec")):
            if getattr(recipe.audit, bound) is not None and not getattr(recipe, needed).enabled:
                raise RecmillError(f"audit.{bound} has nothing to check.\nRemove it, or set {needed}.enabled=true.")
        self.stages.append(self.gathering("audit", 1, "audit.verdict:build"))

    def add_dataset(self) -> None:
        self.stages.append(self.gathering(DATASET, 2, "assemble:build", sources=self.sources()))

    def sources(self) -> dict[str, list[str]]:
        return {stage.name: _outside_inputs(stage.inputs) for stage in self.stages}

    def gathering(self, name: str, version: int, builder: str, **settings: Any) -> Stage:
        """A stage that reads the published files, and the manifests of all stages so far."""
        settings, earlier = {"recipe": self.recipe.portable(), **settings}, tuple(stage.name for stage in self.stages)
        return Stage(name, version, f"pipeline.stages.{builder}", self.published, settings, describes=earlier)

    def _publish_vectors(self, encoder: str) -> None:
        self.published |= _of(encoder, schema.TAG_VECTORS[encoder], *(side.vectors(encoder) for side in SIDES))

    def _require_tags(self, remedy: str) -> None:
        if not self.raw.has_tags:
            source = self.recipe.source
            place = without_secrets(source.path) if isinstance(source.path, str) else source.path
            raise RecmillError(f"{place if source.name == CUSTOM else source.name} has no tags.\nSet {remedy}.")


def _outside_inputs(inputs: Mapping[str, StageOutput | RawInput]) -> list[str]:
    return [name for name, source in inputs.items() if not isinstance(source, StageOutput) or source.stage == GENERATE]
