"""Convert or train word vectors, and save them as a vocabulary and a matrix that can be read row by row."""

import zlib
from collections.abc import Mapping

import numpy as np
import polars as pl
from gensim.models import KeyedVectors, Word2Vec
from gensim.models.callbacks import CallbackAny2Vec

from pipeline.config.schema import ITEM_ID, PROFILE_TAGS, TAG, WORD, WORD_VECTORS_FILE, WORDS
from pipeline.errors import RecmillError
from pipeline.progress import Progress
from pipeline.stages import tables
from pipeline.stages.embeddings.words import split_words
from pipeline.stages.randomness import generator
from pipeline.store.stage import BuildContext, StageReport

TEXT_SUFFIXES = {".txt", ".vec"}
# gensim ignores the rest of a longer sentence.
MAX_SENTENCE_WORDS = 10_000


def convert(context: BuildContext) -> StageReport:
    """Convert a file in word2vec's binary format, or in its text format if the suffix says so. It may be gzipped."""
    path = context.inputs["word2vec.vectors"]
    binary = TEXT_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes)
    try:
        vectors = KeyedVectors.load_word2vec_format(str(path), binary=binary, encoding="utf-8-sig")
        if not len(vectors) or not np.isfinite(vectors.vectors.sum()):
            raise ValueError("its vectors are missing or not finite")
        # gensim would take the digits of a misnamed text file for the bytes of floats.
        if binary and not vectors.vectors[0].tobytes().strip(b"0123456789.+-eE \r\n"):
            raise ValueError("it is text")
    except (ValueError, EOFError, OSError, MemoryError, zlib.error) as error:
        reason = "its header promises more than fits in memory" if isinstance(error, MemoryError) else str(error)[:100]
        raise RecmillError(
            f"{path} is truncated or is not in word2vec's {'binary' if binary else 'text'} format ({reason}).\n"
            "Get a complete copy. The name of a text file must end in .txt or .vec."
        ) from None
    return _save(context, vectors)


def train(context: BuildContext, word2vec: Mapping[str, int], seed: int) -> StageReport:
    """Train skip-gram vectors on the profiles' tags. An item's tags, in random order, form a sentence."""
    rng = generator(seed, "word2vec")
    sentences = []
    for tags in tables.read(context, PROFILE_TAGS).group_by(ITEM_ID, maintain_order=True).agg(TAG)[TAG].to_list():
        words = []
        for position in rng.permutation(len(tags)):
            words += [word.lower() for word in split_words(tags[position])]
        sentences += [words[start : start + MAX_SENTENCE_WORDS] for start in range(0, len(words), MAX_SENTENCE_WORDS)]
    if not sentences:
        raise RecmillError("The tags have no words to train vectors on.\nSet word2vec.enabled=false.")
    # With more than one worker, the vectors would differ from run to run.
    model = Word2Vec(
        sentences,
        vector_size=word2vec["dimension"],
        epochs=word2vec["epochs"],
        sg=1,
        min_count=1,
        workers=1,
        seed=int(rng.integers(2**31)),
        callbacks=[_EpochProgress(word2vec["epochs"])],
    )
    return _save(context, model.wv)


class _EpochProgress(CallbackAny2Vec):  # type: ignore[misc]
    def __init__(self, epochs: int) -> None:
        self._progress = Progress("word-vectors", epochs, "epochs")

    def on_epoch_end(self, model: Word2Vec) -> None:
        self._progress.advance(1)


def _save(context: BuildContext, vectors: KeyedVectors) -> StageReport:
    # gensim's own format is avoided because it is a pickle. gensim leaves a trailing empty entry per repeated word.
    count = len(vectors.key_to_index)
    tables.write(context, WORDS, pl.DataFrame({WORD: vectors.index_to_key[:count]}))
    np.save(context.out / WORD_VECTORS_FILE, vectors.vectors[:count])
    return {}
