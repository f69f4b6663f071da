"""Embed each tag with word vectors, and each profile as the mean of its tags' vectors."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import OOV, WORD, WORD_VECTORS_FILE, WORDS
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.embeddings.vectors import (
    Lookup,
    Matrix,
    encoder_report,
    pooling_weights,
    read_profiles,
    weighted_means,
    write_vectors,
)
from pipeline.stages.embeddings.words import phrase_spellings, spellings, split_words
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport

# The most frequent words set the norm of a random vector, so that it does not depend on the dataset.
WORDS_FOR_SCALE = 10_000


def build(context: BuildContext) -> StageReport:
    """Write the tag, user and item vectors, and report the out-of-vocabulary rate."""
    profiles, started = read_profiles(context), time.monotonic()
    word_vectors = partial(read_rows, context.inputs[WORD_VECTORS_FILE])
    tag_vectors, oov = embed_tags(profiles.tags, tables.read(context, WORDS)[WORD], word_vectors)
    identity = pooling_weights([[tag] for tag in range(len(tag_vectors))])
    profile_weights = {side: pooling_weights(tag_positions) for side, tag_positions in profiles.tag_positions.items()}
    write_vectors(
        context, "word2vec", profiles, lambda tags: tag_vectors[tags], identity, profile_weights, **{OOV: oov}
    )
    log.info("word2vec: %d of %d tags have no known word, and get random vectors", oov.sum(), len(oov))
    counts = {"dimension": tag_vectors.shape[1], "tags": len(oov), "oov_tags": int(oov.sum())}
    return {
        "word2vec": {**counts, "oov_rate": float(oov.mean())},
        **encoder_report("word2vec", tag_vectors.shape[1], len(oov), time.monotonic() - started),
    }


def read_rows(path: Path, rows: NDArray[np.int64]) -> Matrix:
    """Read some rows of a .npy matrix, as a (rows, dimension) array.

    A memory map would also page in each row's neighbours, and so soon the whole file.
    """
    layout = np.load(path, mmap_mode="r")
    vectors = np.empty((len(rows), layout.shape[1]), layout.dtype)
    with path.open("rb") as stream:
        for vector, row in zip(vectors, rows.tolist(), strict=True):
            stream.seek(layout.offset + row * vector.nbytes)
            stream.readinto(vector.data)
    return vectors


def embed_tags(tags: Sequence[str], words: pl.Series, word_vectors: Lookup) -> tuple[Matrix, NDArray[np.bool_]]:
    """Embed each tag as a phrase if the vocabulary has it, and otherwise as the mean of its known words.

    Args:
        tags: The tags to embed.
        words: The vocabulary, most frequent first.
        word_vectors: Returns the vectors at given positions of the vocabulary.

    Returns:
        The (tags, dimension) vectors, and a (tags,) mask of the tags that have no known word. Each of those gets a
        random vector that depends only on the tag.
    """
    wanted: set[str] = set()
    for tag in tags:
        wanted.update(phrase_spellings(tag))
        for word in split_words(tag):
            wanted.update(spellings(word))
    found = words.is_in(pl.Series(list(wanted), dtype=pl.String).implode()).arg_true()
    word_rows = dict(zip(words.gather(found), found, strict=True))

    rows = [_vocabulary_rows(tag, word_rows) for tag in tags]
    vectors = weighted_means(word_vectors, pooling_weights(rows))
    oov = np.array([not known for known in rows])
    most_frequent = word_vectors(np.arange(min(len(words), WORDS_FOR_SCALE)))
    norm = np.linalg.norm(most_frequent.astype(np.float64), axis=1).mean()
    for position in np.flatnonzero(oov).tolist():
        direction = generator("unknown tag", tags[position].lower()).standard_normal(vectors.shape[1])
        vectors[position] = direction * norm / np.linalg.norm(direction)
    return vectors, oov


def _vocabulary_rows(tag: str, word_rows: Mapping[str, int]) -> list[int]:
    """Return the row of the whole tag if it is known, and otherwise the rows of its known words."""

    def first_known(candidates: list[str]) -> list[int]:
        return [word_rows[spelling] for spelling in candidates if spelling in word_rows][:1]

    rows = first_known(phrase_spellings(tag))
    if not rows:
        for word in split_words(tag):
            rows += first_known(spellings(word))
    return rows
