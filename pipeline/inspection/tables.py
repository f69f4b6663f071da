"""Read the tables of a finished dataset folder, or of a folder of embeddings."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import ITEM_ID, TAG_VECTORS, TITLE, VECTOR
from pipeline.errors import RecmillError
from pipeline.store.artifact import Artifact


def table_path(folder: Artifact, file: str) -> Path:
    """Return the path of one of the folder's files, or raise an error that lists its tables."""
    if file not in folder.manifest["files"]:
        names = ", ".join(name.removesuffix(".parquet") for name in folder.manifest["files"] if ".parquet" in name)
        raise RecmillError(f"{folder.path} has no {file}.\nIts tables are {names}.")
    return folder.path / file


def read_table(folder: Artifact, file: str) -> pl.DataFrame:
    """Read one of the folder's Parquet files."""
    return pl.read_parquet(table_path(folder, file), glob=False)


def list_encoders(folder: Artifact) -> list[str]:
    """Return the names of the encoders whose vectors the folder has, with BERT first."""
    return sorted(name for name, table in TAG_VECTORS.items() if table.file in folder.manifest["files"])


def choose_encoder(folder: Artifact, wanted: str | None) -> str:
    """Return `wanted` after checking that the folder has it, or the folder's first encoder if it is None."""
    encoders = list_encoders(folder)
    if not encoders:
        raise RecmillError(f"{folder.path} has no tag vectors.\nPrepare it with bert.enabled or word2vec.enabled.")
    if wanted not in (None, *encoders):
        raise RecmillError(f"{folder.path} has no vectors from {wanted}.\nChoose {' or '.join(encoders)}.")
    return wanted or encoders[0]


def vector_matrix(rows: pl.DataFrame) -> NDArray[np.float32]:
    """Return the `vector` column as a writable (rows, dimension) array."""
    return rows[VECTOR].to_numpy(writable=True)


def find_text(wanted: str, texts: Sequence[str | None], kind: str) -> int:
    """Return the position of `wanted` in `texts`, ignoring letter case if there is no exact match.

    Raises:
        RecmillError: If it is absent. The message calls it a `kind`, such as "tag", and lists the nearest texts.
    """
    if wanted in texts:
        return texts.index(wanted)
    folded = [text and text.casefold() for text in texts]
    if (key := wanted.strip().casefold()) in folded:
        return folded.index(key)
    hint = f"The nearest in spelling are {format_nearest(wanted, texts)}." if any(texts) else "It has none."
    raise RecmillError(f"The dataset has no {kind} {wanted!r}.\n{hint}")


def find_item(items: pl.DataFrame, item: str) -> int:
    """Return the row of the item with this id, or else with this title."""
    if items[TITLE].is_null().all() and not items[ITEM_ID].str.to_lowercase().eq(item.strip().lower()).any():
        raise RecmillError(
            f"The dataset has no item {item!r}, and its items have no titles.\n"
            f"Give an id, such as {items[ITEM_ID][0]!r}."
        )
    return find_text(item, [*items[ITEM_ID], *items[TITLE]], "item") % items.height


def format_nearest(wanted: str, texts: Sequence[str | None]) -> str:
    """List the five texts that contain `wanted`, or else are spelled most like it, for a message."""
    key, known = wanted.strip().casefold(), [text for text in dict.fromkeys(texts) if text]
    nearest = [text for text in known if key in text.casefold()][:5] or difflib.get_close_matches(wanted, known, 5, 0)
    return ", ".join(map(repr, nearest))
