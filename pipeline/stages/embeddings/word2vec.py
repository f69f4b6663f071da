"""The word2vec stage: a vector for each tag, and for each profile the mean of its tags'."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.schema import OOV, WORD, WORD_VECTORS_FILE, WORDS
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.embeddings.vectors import Lookup, Matrix, means, mixture, read_profiles, write_vectors
from pipeline.stages.embeddings.words import phrase_spellings, spellings, words_of
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport

# The commonest words set the length of a random vector, so that it does not depend on the dataset.
WORDS_FOR_SCALE = 10_000


def build(context: BuildContext) -> StageReport:
    profiles = read_profiles(context)
    word_vectors = partial(read_rows, context.inputs[WORD_VECTORS_FILE])
    of_tags, oov = embed_tags(profiles.tags, tables.read(context, WORDS)[WORD], word_vectors)
    alone = mixture([[tag] for tag in range(len(of_tags))])
    of_sides = {side: mixture(members) for side, members in profiles.members.items()}
    write_vectors(context, "word2vec", profiles, lambda tags: of_tags[tags], alone, of_sides, **{OOV: oov})
    log.info("word2vec: %d of %d tags have no known word", oov.sum(), len(oov))
    counts = {"dimension": of_tags.shape[1], "tags": len(oov), "oov_tags": int(oov.sum())}
    return {"word2vec": {**counts, "oov_rate": float(oov.mean())}}


def read_rows(path: Path, rows: NDArray[np.int64]) -> Matrix:
    """Not through a memory map, which takes in each row's neighbours too, and so soon the whole file."""
    layout = np.load(path, mmap_mode="r")
    vectors = np.empty((len(rows), layout.shape[1]), layout.dtype)
    with path.open("rb") as stream:
        for vector, row in zip(vectors, rows.tolist(), strict=True):
            stream.seek(layout.offset + row * vector.nbytes)
            stream.readinto(vector.data)
    return vectors


def embed_tags(tags: Sequence[str], words: pl.Series, word_vectors: Lookup) -> tuple[Matrix, NDArray[np.bool_]]:
    """Each tag's vector, and whether it is a random one because no word of the tag is known."""
    wanted = {spelling for tag in tags for spelling in phrase_spellings(tag)}
    wanted |= {spelling for tag in tags for word in words_of(tag) for spelling in spellings(word)}
    found = words.is_in(pl.Series(list(wanted), dtype=pl.String).implode()).arg_true()
    row_of = dict(zip(words.gather(found), found, strict=True))

    rows = [_rows_of(tag, row_of) for tag in tags]
    vectors = means(word_vectors, mixture(rows))
    oov = np.array([not known for known in rows])
    commonest = word_vectors(np.arange(min(len(words), WORDS_FOR_SCALE)))
    length = np.linalg.norm(commonest.astype(np.float64), axis=1).mean()
    for position in np.flatnonzero(oov).tolist():
        direction = generator("unknown tag", tags[position].lower()).standard_normal(vectors.shape[1])
        vectors[position] = direction * length / np.linalg.norm(direction)
    return vectors, oov


def _rows_of(tag: str, row_of: Mapping[str, int]) -> list[int]:
    """The whole tag if it is known, or else its known words."""

    def first_known(candidates: list[str]) -> list[int]:
        return [row_of[spelling] for spelling in candidates if spelling in row_of][:1]

    return first_known(phrase_spellings(tag)) or [row for word in words_of(tag) for row in first_known(spellings(word))]
