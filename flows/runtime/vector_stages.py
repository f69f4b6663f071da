"""The stages that work on a finished dataset's item vectors. Only their builders import torch."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flows.runtime.model_stages import Input
from flows.runtime.progress import showing_progress
from pipeline.config.schema import ITEM_ID, ITEM_IDX, ITEM_TEXTS, ITEMS, PROFILE_TAGS, TAG, TEXT, TITLE, VALUE
from pipeline.stages.item_texts.stage import names_tags
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import Artifact, format_record
from pipeline.store.stage import BuildContext, Stage, StageReport
from recmodels.data.dataset_folder import ITEM_TERMS, read_manifest
from recmodels.evaluation.probe_names import TFIDF, TFIDF_TERMS, TFIDF_WITH_TAGS
from recmodels.settings import Settings, declared_settings
from recmodels.spec import ModelSpec

if TYPE_CHECKING:
    from torch import Tensor

    from recmodels.nn.linear_algebra import SparseMatrix

PROBE, PROBE_RESULTS = "probe", "probe.json"
TUNED_VECTORS, VECTORS_FILE = "tuned-vectors", "vectors.parquet"
# The vectors are those of this model under this task, whatever the dataset's own is.
MAP_MODEL, MAP_TASK = "content", "ranking"


def probe_stage(dataset: Input) -> Stage:
    """Declare the cold-item probe of all of a dataset's item vectors."""
    return Stage(PROBE, 1, f"{__name__}:build_probe", {DATASET: dataset})


def build_probe(context: BuildContext) -> StageReport:
    """Write the probe's figures, with the time that each kind of vector took to encode."""
    from recmodels.evaluation.probe_table import probe_dataset

    dataset = Artifact(context.inputs[DATASET], read_manifest(context.inputs[DATASET]))
    seconds = {name: record["seconds"] for name, record in dataset.manifest.get("encoders", {}).items()}
    seconds[TFIDF_TERMS] = seconds.get(TFIDF)
    tfidf, tfidf_seconds = _missing_tfidf(dataset)
    seconds |= dict.fromkeys(tfidf, round(tfidf_seconds, 3))
    with showing_progress():
        results = probe_dataset(dataset.path, tfidf, dataset.manifest["recipe"]["seed"])
    for row in results["vectors"]:
        row["encoding_seconds"] = seconds.get(row["name"])
    (context.out / PROBE_RESULTS).write_text(format_record(results), encoding="utf-8")
    return {"dataset_key": dataset.key}


def _missing_tfidf(dataset: Artifact) -> tuple[dict[str, "Tensor | SparseMatrix"], float]:
    """Compute the TF-IDF of all the text that the dataset's encoders saw, unless it has that, and time the work."""
    import torch

    from pipeline.stages.embeddings.tfidf import fit_tfidf
    from recmodels.nn.linear_algebra import SparseMatrix

    files = dataset.manifest["files"]
    lacks_tags = PROFILE_TAGS.file in files and not names_tags(
        dataset.manifest.get("item_texts", {}).get("columns", ())
    )
    if ITEM_TERMS in files and not lacks_tags:
        return {}, 0.0
    texts, started = _item_texts(dataset, lacks_tags), time.monotonic()
    # Beside a dataset's own TF-IDF only the terms are compared, so the SVD is kept as small as it can be.
    fitted, weights = fit_tfidf(texts, dimension=1) if ITEM_TERMS in files else fit_tfidf(texts)
    entries = weights.tocoo()
    row, column = (torch.from_numpy(index).long() for index in entries.coords)
    terms = SparseMatrix(row, column, torch.from_numpy(entries.data), weights.shape)
    kinds: dict[str, Any] = {TFIDF_WITH_TAGS: terms}
    if ITEM_TERMS not in files:
        kinds = {TFIDF_TERMS: terms, TFIDF: torch.from_numpy(fitted.project(weights))}
    return kinds, time.monotonic() - started


def _item_texts(dataset: Artifact, adds_tags: bool) -> list[str | None]:
    """Return each item's text, or in a dataset without texts its title, and if asked for its profile's tags."""
    from pipeline.inspection.tables import read_table
    from pipeline.stages.item_texts.composition import join_columns

    items = read_table(dataset, ITEMS.table.file)
    columns = [items.rename({TITLE: VALUE})]
    if ITEM_TEXTS.file in dataset.manifest["files"]:
        columns = [read_table(dataset, ITEM_TEXTS.file).rename({TEXT: VALUE})]
    if adds_tags:
        tags = read_table(dataset, PROFILE_TAGS.file).join(items.select(ITEM_ID, ITEM_IDX), on=ITEM_ID)
        columns.append(tags.rename({TAG: VALUE}))
    return join_columns(columns, items.height).to_list()


def tuned_vectors_stage(dataset: Input, spec: ModelSpec, device: str) -> Stage:
    """Declare the vectors of the map that `spec` describes."""
    # The settings that all models share are about refits and evaluation, of which there are none here.
    train = {name: value for name, value in spec.settings.items() if name not in declared_settings(Settings)}
    settings = {"train": train, "model_version": spec.version}
    builder = f"{__name__}:build_tuned_vectors"
    return Stage(TUNED_VECTORS, 1, builder, {DATASET: dataset}, settings, {"device": device})


def build_tuned_vectors(context: BuildContext, train: Mapping[str, Any], device: str, **key_only: Any) -> StageReport:
    """Fit the map from content to behaviour, and write every item's vector."""
    from recmodels.models.content.model import ContentSettings
    from recmodels.training.tuned_vectors import write_tuned_vectors

    dataset, file = context.inputs[DATASET], context.out / VECTORS_FILE
    with showing_progress():
        context.rows[VECTORS_FILE] = write_tuned_vectors(dataset, file, ContentSettings(**train), device)
    return {"dataset_key": read_manifest(dataset)["key"]}
