"""Encode the texts that the vector cache lacks with a transformer, and save their vectors as it goes."""

import time

import numpy as np

from pipeline.progress import log
from pipeline.stages.embeddings.transformer import Tokens, TransformerEncoder
from pipeline.stages.embeddings.vector_cache import VectorCache
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.store.hashing import hash_value
from pipeline.store.stage import BuildContext

# New vectors are saved to the cache after this many texts or seconds, which bounds the work that a kill loses.
SAVE_TEXTS, SAVE_SECONDS = 8192, 10.0


def cache_name(context: BuildContext, encoder: TransformerEncoder) -> str:
    """Return the name of the encoder's folder in the stage's cache."""
    return f"{hash_value(context.fingerprints[f'{encoder.section}.model'])[:20]}-{encoder.precision}"


def fill_cache(
    context: BuildContext, encoder: TransformerEncoder, texts: list[Tokens], shard: int = 0, n_shards: int = 1
) -> tuple[VectorCache, list[int]]:
    """Encode one shard of the distinct `texts` that the cache lacks. Return the cache and those texts' positions."""
    cache = VectorCache(context.cache / cache_name(context, encoder), texts, encoder.dimension)
    new = [row for row in cache.missing() if row % n_shards == shard]
    counts = f"{len(new):,} new texts of {len(texts):,}"
    log.info("%s: encoding %s, on %s in %s", encoder.section, counts, encoder.device.type, encoder.precision)
    rows: list[int] = []
    parts: list[Matrix] = []
    saved_at = time.monotonic()
    for batch, vectors in encoder.batches([texts[row] for row in new]):
        rows += [new[position] for position in batch]
        parts.append(vectors)
        if len(rows) >= SAVE_TEXTS or time.monotonic() - saved_at >= SAVE_SECONDS:
            cache.add(rows, np.concatenate(parts), time.monotonic() - saved_at)
            rows, parts, saved_at = [], [], time.monotonic()
    if rows:
        cache.add(rows, np.concatenate(parts), time.monotonic() - saved_at)
    return cache, new
