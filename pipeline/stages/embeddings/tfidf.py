"""Weigh the terms of texts by TF-IDF, and reduce the weights to dense vectors by a truncated SVD."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, vstack

from pipeline.config.schema import TERM, TERM_IDX, TEXT
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.stages.randomness import generator

# Only the terms that occur in the most texts are kept, which bounds the size of the components.
MAX_TERMS = 50_000
_TEXTS_PER_BLOCK = 1 << 15
_EXTRA_DIRECTIONS, _POWER_ITERATIONS = 16, 5

# These scripts put no blanks between words, so their terms are characters and pairs of characters.
_UNSPACED = r"[\w&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_WORD = rf"[\w--_--{_UNSPACED}]+"
_ROW, _COUNT = "row", "count"


@dataclass(frozen=True)
class Tfidf:
    """This holds what was learned from a set of texts, and encodes any texts in the same way.

    Attributes:
        terms: The vocabulary, sorted.
        idf: The (terms,) inverse document frequencies.
        components: The (terms, dimension) leading right singular vectors of the texts' weights.
    """

    terms: pl.Series
    idf: NDArray[np.float32]
    components: Matrix

    def weigh(self, texts: Sequence[str | None]) -> csr_array:
        """Return the (texts, terms) weights. A row has unit length, or is empty if the text has no known term."""
        return _weigh([_count_terms(block) for block in _blocks(texts)], len(texts), self.terms, self.idf)

    def project(self, weights: csr_array) -> Matrix:
        """Return the (texts, dimension) vectors of (texts, terms) weights."""
        vectors: Matrix = weights @ self.components
        return vectors


def fit_tfidf(texts: Sequence[str | None], dimension: int = 256) -> tuple[Tfidf, csr_array]:
    """Learn the vocabulary, the inverse document frequencies and the SVD of some texts.

    A term that a text has n times weighs (1 + ln n) * idf, where idf is 1 + ln((1 + texts) / (1 + texts with it)).

    Args:
        texts: The texts. None and "" stand for an item without one.
        dimension: The length of the vectors. It is less if the texts do not span that many dimensions.

    Returns:
        The fitted encoder, and the (texts, terms) weights, of which its `project` makes vectors.

    >>> tfidf, weights = fit_tfidf(["red wine", "red rose", None])
    >>> tfidf.terms.to_list(), tfidf.project(weights).shape
    (['red', 'rose', 'wine'], (3, 2))
    """
    counts = [_count_terms(block) for block in _blocks(texts)]
    frequencies = pl.concat(block[TERM].value_counts(name=_COUNT) for block in counts).group_by(TERM).sum()
    kept = frequencies.sort(_COUNT, TERM, descending=[True, False]).head(MAX_TERMS).sort(TERM)
    idf = (1 + np.log((1 + sum(map(bool, texts))) / (1 + kept[_COUNT].to_numpy()))).astype(np.float32)
    weights = _weigh(counts, len(texts), kept[TERM], idf)
    return Tfidf(kept[TERM], idf, right_singular_vectors(weights, dimension)), weights


def right_singular_vectors(matrix: csr_array, count: int) -> Matrix:
    """Return up to `count` leading right singular vectors as columns, by subspace iteration from a fixed start."""
    n_rows, n_columns = matrix.shape
    if not matrix.nnz:
        return np.zeros((n_columns, 1), np.float32)
    rng = generator("tfidf")
    # Texts that share no term have equal singular values, whose vectors rounding would choose. This separates them.
    matrix = csr_array(matrix @ diags_array(1 + 1e-4 * rng.random(n_columns)))
    blocks = [matrix[start : start + _TEXTS_PER_BLOCK] for start in range(0, n_rows, _TEXTS_PER_BLOCK)]

    def gram_times(basis: NDArray[np.float64]) -> NDArray[np.float64]:
        return sum((block.T @ (block @ basis) for block in blocks), start=np.zeros_like(basis))

    basis = start = rng.standard_normal((n_columns, min(count + _EXTRA_DIRECTIONS, n_rows, n_columns)))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(gram_times(basis))[0]
    values, rotation = np.linalg.eigh(basis.T @ gram_times(basis))
    rank = int((values > 1e-10 * values[-1]).sum())
    vectors = basis @ rotation[:, ::-1][:, : min(count, rank)]
    # A singular vector's sign is arbitrary too.
    return np.ascontiguousarray(vectors * np.sign(start[:, 0] @ vectors), np.float32)


def distinct_terms(texts: Sequence[str | None]) -> pl.DataFrame:
    """Return the `row` and `term` of each distinct term of each text."""
    rows = pl.DataFrame({TEXT: texts}, {TEXT: pl.String}).with_row_index(_ROW)
    return _count_terms(rows).drop(_COUNT)


def _blocks(texts: Sequence[str | None]) -> list[pl.DataFrame]:
    rows = pl.DataFrame({TEXT: texts}, {TEXT: pl.String})
    return [block.with_row_index(_ROW) for block in rows.iter_slices(_TEXTS_PER_BLOCK)] or [rows.with_row_index(_ROW)]


def _count_terms(block: pl.DataFrame) -> pl.DataFrame:
    """Return how often each row's text has each term."""
    block = block.with_columns(pl.col(TEXT).str.normalize("NFKC").str.to_lowercase())
    words, runs = (
        block.select(_ROW, pl.col(TEXT).str.extract_all(pattern).alias(TERM)).explode(TERM).drop_nulls()
        for pattern in (_WORD, f"{_UNSPACED}+")
    )
    # Matches do not overlap, so the pairs that start at odd positions take a pass of their own.
    run = pl.col(TERM).str
    pieces = (run.extract_all("."), run.extract_all(".."), run.slice(1).str.extract_all(".."))
    terms = pl.concat([words, *(runs.with_columns(piece).explode(TERM).drop_nulls() for piece in pieces)])
    return terms.group_by(_ROW, TERM).len(_COUNT)


def _weigh(counts: list[pl.DataFrame], n_texts: int, terms: pl.Series, idf: NDArray[np.float32]) -> csr_array:
    vocabulary = terms.to_frame(TERM).with_row_index(TERM_IDX)
    parts = []
    for number, block in enumerate(counts):
        known = block.join(vocabulary, on=TERM).sort(_ROW, TERM_IDX)
        rows, columns, repeats = (known[name].to_numpy().astype(np.int32) for name in (_ROW, TERM_IDX, _COUNT))
        weights = (1 + np.log(repeats)) * idf[columns]
        weights /= np.sqrt(np.bincount(rows, weights**2))[rows]
        shape = (min(_TEXTS_PER_BLOCK, n_texts - number * _TEXTS_PER_BLOCK), len(terms))
        parts.append(csr_array((weights.astype(np.float32), (rows, columns)), shape))
    return vstack(parts, format="csr")
