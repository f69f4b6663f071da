"""Compose and encode further texts, such as queries and new items, as a finished dataset's own items were."""

import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import IDF, ITEM_IDX, TERM, TERMS, TEXT, TITLE, VALUE, VECTOR
from pipeline.errors import RecmillError
from pipeline.sources.readers.custom.attributes import split_list
from pipeline.sources.readers.custom.columns import as_one_text
from pipeline.stages.embeddings.encoder_source import download_encoder, encoder_folder, remembered_folders
from pipeline.stages.embeddings.tfidf import Tfidf
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.stages.encoders.text import LOCAL_MODEL
from pipeline.stages.item_texts.composition import as_text, join_columns, tidy
from pipeline.stages.item_texts.stage import find_column
from pipeline.store.artifact import Artifact
from pipeline.store.hashing import FileHashes
from pipeline.store.location import CACHE

if TYPE_CHECKING:
    from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder

# These are the encoders that can encode further texts, the better one first.
TEXT_ENCODERS = ("text", "tfidf")


def compose_texts(dataset: Artifact, items: pl.DataFrame) -> list[str | None]:
    """Join the columns of new items into their texts, as the dataset's text.columns joined those of its own.

    Args:
        dataset: A dataset with item texts.
        items: One row for each item. A column that it lacks counts as empty. Several values, such as genres or tags,
            come as a list or as text such as "a|b".

    Returns:
        Each item's text, or None if it has none.
    """
    if "item_texts" not in dataset.manifest:
        raise RecmillError(f"{dataset.path} has no item texts.\nPrepare it with text.enabled or tfidf.enabled.")
    composed, settings = dataset.manifest["item_texts"], dataset.manifest["recipe"]["columns"]
    columns = []
    for name in composed["columns"]:
        aliases = [name, settings[TITLE]] if name == TITLE and settings[TITLE] else [name]
        if not (found := next(filter(None, (find_column(alias, items.columns) for alias in aliases)), None)):
            continue
        cells = items[found]
        if name not in composed["lists"]:
            cells = as_one_text(cells) if cells.dtype.is_nested() else cells
        elif cells.dtype == pl.String:
            lists = [split_list(cell or "", settings["list_separator"]) for cell in cells]
            cells = pl.Series(lists, dtype=pl.List(pl.String))
        rows = cells.to_frame(VALUE).with_row_index(ITEM_IDX)
        rows = rows.explode(VALUE) if cells.dtype.is_nested() else rows
        columns.append(rows.with_columns(as_text(rows[VALUE])))
    return join_columns(columns, items.height).to_list()


def embed_texts(
    dataset: Artifact,
    encoder: str,
    texts: Sequence[str | None],
    *,
    as_queries: bool,
    folder: Path | None = None,
    device: str = "auto",
    offline: bool = False,
) -> Matrix:
    """Encode texts into the space of a dataset's item vectors.

    Args:
        dataset: The dataset. Only its manifest is read, and for TF-IDF its table of terms.
        encoder: One of TEXT_ENCODERS.
        texts: The texts. An empty one or None gets zeros, as does under TF-IDF one without a known term.
        as_queries: Whether they are queries and not items, for a sentence encoder that prompts those differently.
        folder: Where the sentence encoder is, if the dataset's came from a folder. The default is where it was when
            the dataset's store last ran it.
        device: Where the sentence encoder runs: "auto", "cpu" or "cuda".
        offline: Whether a sentence encoder from the hub must be in the hub's cache already.

    Returns:
        The (texts, dimension) vectors.
    """
    record = _encoder_record(dataset, encoder)
    if encoder == "tfidf":
        tfidf = _read_tfidf(dataset)
        return tfidf.project(tfidf.weigh(texts))
    from pipeline.stages.embeddings.text_vectors import distinct_tokens

    folder = find_model_folder(dataset, "text", record["model"], record["fingerprint"], folder, offline)
    model = _load_encoder(folder, record["fingerprint"], device, record["precision"], as_queries)
    tidied = pl.DataFrame({TEXT: texts}, {TEXT: pl.String}).select(tidy(pl.col(TEXT)))
    distinct, rows = distinct_tokens(model, tidied[TEXT].to_list())
    # An empty text's row is -1, which picks the zeros.
    return np.vstack([model.encode(distinct), np.zeros(model.dimension, np.float32)])[rows]


def weigh_terms(
    dataset: Artifact, texts: Sequence[str | None]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
    """Return the texts' TF-IDF weights as in item_terms.parquet: positions in `texts`, term indexes and weights."""
    _encoder_record(dataset, "tfidf")
    entries = _read_tfidf(dataset).weigh(texts).tocoo()
    return entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data


def _encoder_record(dataset: Artifact, encoder: str) -> dict[str, Any]:
    if encoder not in TEXT_ENCODERS:
        raise RecmillError(f"{encoder} cannot encode new text.\nChoose {' or '.join(TEXT_ENCODERS)}.")
    if encoder not in dataset.manifest.get("encoders", {}):
        raise RecmillError(f"{dataset.path} has no vectors from {encoder}.\nPrepare it with {encoder}.enabled=true.")
    return dict(dataset.manifest["encoders"][encoder])


def _read_tfidf(dataset: Artifact) -> Tfidf:
    terms = pl.read_parquet(dataset.path / TERMS.file, glob=False)
    return Tfidf(terms[TERM], terms[IDF].to_numpy(), terms[VECTOR].to_numpy())


def find_model_folder(
    dataset: Artifact, section: str, model: str, fingerprint: str, given: Path | None = None, offline: bool = False
) -> Path:
    """Return the folder that holds the very model that made the vectors of a dataset's section "text" or "bert"."""
    if model != LOCAL_MODEL:
        if given:
            raise RecmillError(
                f"The dataset's sentence encoder is {model} on the Hugging Face hub, and not a folder.\n"
                f"Leave out {given}."
            )
        return _hub_folder(section, model, fingerprint, offline)
    store = dataset.path.resolve().parent.parent
    for folder in [Path(given).expanduser().absolute()] if given else remembered_folders(store / CACHE / section):
        # The dataset need not lie in a store, where the files' hashes could be kept.
        with tempfile.TemporaryDirectory() as hashes:
            if encoder_folder(section, folder).fingerprint(FileHashes(Path(hashes))) == fingerprint:
                return folder
    problem = f"{given} does not hold the encoder that made the dataset's {section} vectors"
    if not given:
        problem = f"The dataset's {section} vectors came from an encoder in a folder, which cannot be found"
    remedy = "Give --text-model the folder that was text.model when the dataset was prepared, or an exact copy of it."
    if section == "bert":
        remedy = "Put the folder that was bert.model back, or give no tags that BERT would have to encode."
    raise RecmillError(f"{problem}.\n{remedy}")


@lru_cache
def _hub_folder(section: str, name: str, commit: str, offline: bool) -> Path:
    return download_encoder(section, name, commit, offline)


@lru_cache(maxsize=2)
def _load_encoder(folder: Path, fingerprint: str, device: str, precision: str, as_queries: bool) -> "SentenceEncoder":
    """Load an encoder, and keep it for further calls. `fingerprint` tells apart what a folder holds over time."""
    from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder

    return SentenceEncoder(folder, device, precision, as_queries=as_queries)
