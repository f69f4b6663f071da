"""From a recipe to its ordered stages, and what each one reads."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline import schema
from pipeline.embeddings.encoder_source import HubEncoder, encoder_folder
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.recipe import GOOGLE_NEWS, TRAIN_VECTORS, Recipe
from pipeline.schema import INTERACTIONS, ITEMS, SIDES, USERS, Table
from pipeline.sources.archive import Archive
from pipeline.sources.catalog import GOOGLE_NEWS_VECTORS, IMDB_FILES, RELEASES, SYNTHETIC_ARCHIVE, Remote
from pipeline.sources.raw import LocalFile, LocalFolder, RemoteFile
from pipeline.store.stage import Output, Raw, Stage

DATASET = "dataset"

Inputs = dict[str, Output | Raw]


def dataset_stages(recipe: Recipe, raw_dir: Path, device: str = "auto") -> list[Stage]:
    """The last is the dataset folder. Paths that the recipe names are checked here, before any work."""
    plan = _Plan(recipe, raw_dir)
    plan.add_reading()
    plan.add_interactions()
    plan.add_attributes()
    if recipe.word2vec.enabled or recipe.bert.enabled:
        plan.add_profiles()
    if recipe.word2vec.enabled:
        plan.add_word2vec()
    if recipe.bert.enabled:
        plan.add_bert(device)
    plan.add_dataset()
    return plan.stages


def _of(stage: str, *tables: Table) -> Inputs:
    return {table.file: Output(stage, table.file) for table in tables}


class _Plan:
    def __init__(self, recipe: Recipe, raw_dir: Path) -> None:
        self.recipe, self.raw_dir = recipe, raw_dir
        self.release = RELEASES[recipe.source.name]
        self.stages: list[Stage] = []
        # The files of the dataset folder, each from the last stage so far that writes it.
        self.published: Inputs = {}
        # Profiles read these, because oversampling cannot change them.
        self.rows_before_oversampling: Inputs = {}

    def add(self, name: str, version: int, builder: str, inputs: Inputs, **settings: Any) -> None:
        self.stages.append(Stage(name, version, f"pipeline.{builder}", inputs, settings))

    def add_reading(self) -> None:
        source = self.recipe.source
        archive: Output | Raw
        if source.path:
            members = Archive(source.path, self.release).members.values()
            files = [source.path / member for member in members]
            archive = LocalFolder(source.path, files) if source.path.is_dir() else LocalFile(source.path)
        elif self.release.remote:
            archive = self._remote(self.release.remote)
        else:
            self.add("generate", 1, "sources.synthetic:build", {})
            archive = Output("generate", SYNTHETIC_ARCHIVE)
        encoding = source.encoding or self.release.encoding
        settings = {"release": source.name, "encoding": encoding, "bad_rows": source.bad_rows}
        self.add("read", 1, "sources.release:build", {"source": archive}, **settings)

    def add_interactions(self) -> None:
        recipe, labels = self.recipe, self.recipe.labels
        inputs = _of("read", schema.RAW_RATINGS)
        if recipe.filter.min_tagged:
            self._require_tags("filter.min_tagged=0")
            inputs |= _of("read", schema.RAW_TAGS)
        threshold = labels.threshold if labels.enabled or recipe.filter.min_positives else None
        settings = {"minimums": recipe.filter, "binarize": labels.enabled, "threshold": threshold}
        self.add("filter", 1, "interactions.filter:build", inputs, **settings)

        inputs = _of("filter", schema.OBSERVED)
        self.add("split", 1, "interactions.split:build", inputs, split=recipe.split, seed=recipe.seed)
        rows = _of("split", INTERACTIONS)
        if labels.enabled:
            inputs = rows | _of("filter", ITEMS.index)
            if recipe.negatives.pool == "unrated":
                inputs |= _of("filter", schema.SEEN)
            settings = {"negatives": recipe.negatives, "seed": recipe.seed}
            self.add("negatives", 1, "interactions.negatives:build", inputs, **settings)
            rows = _of("negatives", INTERACTIONS)
        self.rows_before_oversampling = rows
        if recipe.oversample.enabled:
            self.add("oversample", 1, "interactions.oversample:build", rows, seed=recipe.seed)
            rows = _of("oversample", INTERACTIONS)
        self.published |= rows | _of("filter", schema.SEEN)

    def add_attributes(self) -> None:
        imdb = self.recipe.imdb
        inputs = _of("read", schema.RAW_ITEMS, USERS.raw_fields, ITEMS.raw_fields)
        inputs |= _of("filter", USERS.index, ITEMS.index)
        if imdb.enabled:
            basics = self._imdb_files("title.basics")
            self.add("imdb-match", 1, "imdb.matching:build", _of("read", schema.RAW_ITEMS) | basics)
            matches = _of("imdb-match", schema.MATCHES)
            people = self._imdb_files("title.crew", "title.principals", "name.basics")
            self.add("imdb-credits", 1, "imdb.credits:build", matches | people, cast=imdb.cast)
            inputs |= matches | _of("imdb-credits", schema.CREDITS)
        elif imdb.path:
            log.warning("--imdb is not used, because imdb.enabled is false.")
        self.add("attributes", 1, "attributes:build", inputs, year_bucket=self.recipe.attributes.year_bucket)
        self.published |= _of("attributes", USERS.table, ITEMS.table, USERS.attributes, ITEMS.attributes)

    def add_profiles(self) -> None:
        self._require_tags("word2vec.enabled=false and bert.enabled=false")
        inputs = _of("read", schema.RAW_TAGS) | _of("filter", USERS.index, ITEMS.index) | self.rows_before_oversampling
        if self.recipe.profiles.exclude == "rated":
            inputs |= _of("filter", schema.SEEN)
        self.add("profiles", 1, "embeddings.profiles:build", inputs, exclude=self.recipe.profiles.exclude)
        self.published |= _of("profiles", schema.PROFILE_TAGS)

    def add_word2vec(self) -> None:
        word2vec = self.recipe.word2vec
        if word2vec.vectors == TRAIN_VECTORS:
            settings = {"dimension": word2vec.dimension, "epochs": word2vec.epochs, "seed": self.recipe.seed}
            tags = _of("profiles", schema.PROFILE_TAGS)
            self.add("word-vectors", 1, "embeddings.word_vectors:train", tags, **settings)
        else:
            file = self._vector_file()
            self.add("word-vectors", 1, "embeddings.word_vectors:convert", {"word2vec.vectors": file})
        inputs = self._profiles() | _of("word-vectors", schema.WORDS)
        inputs[schema.WORD_VECTORS_FILE] = Output("word-vectors", schema.WORD_VECTORS_FILE)
        self.add("word2vec", 1, "embeddings.word2vec:build", inputs)
        self._publish_vectors("word2vec")

    def add_bert(self, device: str) -> None:
        bert = self.recipe.bert
        is_folder = Path(bert.model).is_absolute()
        encoder = encoder_folder(Path(bert.model)) if is_folder else HubEncoder(bert.model, bert.revision, self.raw_dir)
        inputs = self._profiles() | {"bert.model": encoder}
        settings = {"pooling": bert.pooling, "precision": bert.precision}
        options = {"device": device, "batch_tokens": bert.batch_tokens}
        self.stages.append(Stage("bert", 1, "pipeline.embeddings.bert:build", inputs, settings, options))
        self._publish_vectors("bert")

    def add_dataset(self) -> None:
        sources = {stage.name: _outside_inputs(stage.inputs) for stage in self.stages}
        settings = {"recipe": self.recipe.portable(), "sources": sources}
        self.stages.append(
            Stage(DATASET, 1, "pipeline.dataset:build", self.published, settings, describes=tuple(sources))
        )

    def _profiles(self) -> Inputs:
        return _of("profiles", USERS.profiles, ITEMS.profiles) | _of("filter", USERS.index, ITEMS.index)

    def _publish_vectors(self, encoder: str) -> None:
        self.published |= _of(encoder, schema.TAG_VECTORS[encoder], *(side.vectors(encoder) for side in SIDES))

    def _require_tags(self, remedy: str) -> None:
        if not self.release.has_tags:
            raise RecmillError(f"{self.recipe.source.name} has no tags.\nSet {remedy}, or choose another recipe.")

    def _remote(self, remote: Remote) -> RemoteFile:
        return RemoteFile(remote, self.raw_dir, self.recipe.download.mirror)

    def _imdb_files(self, *names: str) -> Inputs:
        if folder := self.recipe.imdb.path:
            return {name: _imdb_file_in(folder, name) for name in names}
        if self.stages[0].name == "generate":
            return {name: Output("generate", IMDB_FILES[name].file) for name in names}
        if not self.release.remote:
            raise RecmillError(
                "The demo's made-up IMDb files do not describe this --source.\n"
                "Give --imdb too, or --set imdb.enabled=false."
            )
        return {name: self._remote(IMDB_FILES[name]) for name in names}

    def _vector_file(self) -> Raw:
        vectors = self.recipe.word2vec.vectors
        if vectors == GOOGLE_NEWS:
            return self._remote(GOOGLE_NEWS_VECTORS)
        if not Path(vectors).is_file():
            raise RecmillError(
                f"word2vec.vectors: {vectors} is not a file.\n"
                f"Give {GOOGLE_NEWS}, {TRAIN_VECTORS}, or the path of a file in word2vec's format."
            )
        return LocalFile(Path(vectors))


def _imdb_file_in(folder: Path, name: str) -> LocalFile:
    for file in (folder / f"{name}.tsv.gz", folder / f"{name}.tsv"):
        if file.is_file():
            return LocalFile(file)
    raise RecmillError(
        f"{folder} {f'has no {name}.tsv.gz' if folder.is_dir() else 'is not a folder'}.\n"
        f"Give --imdb a folder with IMDb's {', '.join(IMDB_FILES)}, or leave it out to download them."
    )


def _outside_inputs(inputs: Mapping[str, Output | Raw]) -> list[str]:
    return [name for name, source in inputs.items() if not isinstance(source, Output) or source.stage == "generate"]
