"""Define the audit's checks of the items' texts, of their term weights, and of the vectors made from them."""

from collections.abc import Callable

import polars as pl

from pipeline.config.schema import (
    IDF,
    ITEM_IDX,
    ITEM_TERMS,
    ITEM_TEXTS,
    ITEMS,
    N_TAGS,
    PROFILE_TAGS,
    TAG,
    TERM,
    TERM_IDX,
    TERMS,
    TEXT,
    WEIGHT,
)
from pipeline.stages.audit.checks import Failures, fail_if_any
from pipeline.stages.audit.dataset import AuditedDataset

# A row of float32 weights has unit length within this.
_LENGTH_TOLERANCE = 1e-4


def item_texts(data: AuditedDataset) -> Failures:
    """Check that the tags in the items' texts are just the profiles', which `profile_tags` checks for leaks."""
    if ITEM_TEXTS not in data or N_TAGS not in (texts := data.read(ITEM_TEXTS)).columns:
        return
    tags = data.with_indexes(data.read(PROFILE_TAGS)).select(ITEM_IDX, TAG).unique()
    listed = texts.join(tags.group_by(ITEM_IDX).len("listed"), on=ITEM_IDX, how="left")
    differing = listed.filter(pl.col(N_TAGS).ne_missing(pl.col("listed").fill_null(0)))
    yield from fail_if_any(data, f"an item's text has other tags than {PROFILE_TAGS.file} lists", differing)


def item_vectors(data: AuditedDataset) -> Failures:
    """Check that item vectors are in order, that n_tags says which are zero, and that only a text gives one."""
    for encoder in data.item_encoders:
        table = ITEMS.vectors(encoder)
        is_zero = [(batch.arr.max() == 0) & (batch.arr.min() == 0) for batch in data.vector_batches(table)]
        rows = data.read(table).with_columns(is_zero=pl.concat([pl.Series(dtype=pl.Boolean), *is_zero]))
        misplaced = rows.filter(pl.col(ITEM_IDX).ne_missing(pl.int_range(pl.len())))
        yield from fail_if_any(data, f"{table.file} is not in the order of the items", misplaced)
        mismarked = rows.filter(pl.col(N_TAGS).ne_missing((~pl.col("is_zero")).cast(pl.Int32)))
        yield from fail_if_any(data, f"n_tags of {table.file} does not say whether a vector is zero", mismarked)
        if encoder in ("text", "tfidf"):
            without_text = data.read(ITEM_TEXTS).filter(pl.col(TEXT).is_null())
            invented = rows.filter(~pl.col("is_zero")).join(without_text, on=ITEM_IDX, how="semi")
            yield from fail_if_any(data, f"{table.file} has a vector for an item without text", invented)


def item_terms(data: AuditedDataset) -> Failures:
    """Check that the TF-IDF weights are sorted, are of known items and terms, and have unit length for each item."""
    if ITEM_TERMS not in data:
        return
    terms, entries = data.read(TERMS), data.read(ITEM_TERMS)
    is_valid = pl.col(TERM_IDX).eq(pl.int_range(pl.len())) & pl.col(TERM).is_unique() & pl.col(IDF).is_finite()
    if count := terms.filter(~is_valid.fill_null(False)).height:
        yield f"{TERMS.file} skips an index, repeats a term or has an idf that is not finite ({count:,} in all)"
    key = pl.col(ITEM_IDX).cast(pl.Int64) * 2**32 + pl.col(TERM_IDX)
    yield from fail_if_any(data, f"{ITEM_TERMS.file} is not sorted by item and term", entries.filter(key.diff() <= 0))
    unknown = entries.join(terms, on=TERM_IDX, how="anti")
    yield from fail_if_any(data, f"{ITEM_TERMS.file} has a term that {TERMS.file} lacks", unknown)
    invented = entries.join(data.read(ITEM_TEXTS).drop_nulls(TEXT), on=ITEM_IDX, how="anti")
    yield from fail_if_any(data, f"{ITEM_TERMS.file} has a term of an item without text", invented)
    lengths = entries.group_by(ITEM_IDX).agg(pl.col(WEIGHT).cast(pl.Float64).pow(2).sum().sqrt())
    not_unit = lengths.filter(~pl.col(WEIGHT).is_between(1 - _LENGTH_TOLERANCE, 1 + _LENGTH_TOLERANCE))
    yield from fail_if_any(data, "an item's term weights do not have unit length", not_unit)


# The functions' names are keys of the manifest and of --json, so they must not change.
VECTOR_CHECKS: tuple[Callable[[AuditedDataset], Failures], ...] = (item_texts, item_vectors, item_terms)
