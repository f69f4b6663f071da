"""Encode the texts that the vector cache lacks with a transformer, and save their vectors as it goes."""

import time
from typing import TYPE_CHECKING

import numpy as np

from pipeline.progress import log
from pipeline.stages.embeddings.vector_cache import VectorCache, token_digest
from pipeline.stages.embeddings.vectors import Matrix
from pipeline.store.hashing import hash_value
from pipeline.store.stage import BuildContext

if TYPE_CHECKING:
    from pipeline.stages.embeddings.transformer import Tokens, TransformerEncoder

# New vectors are saved to the cache after this many texts or seconds, which bounds the work that a kill loses.
SAVE_TEXTS, SAVE_SECONDS = 8192, 10.0


def cache_name(context: BuildContext, section: str, precision: str) -> str:
    """Return the name of the folder in the stage's cache for the encoder that the recipe's `section` names."""
    return f"{hash_value(context.fingerprints[f'{section}.model'])[:20]}-{precision}"


def fill_cache(
    context: BuildContext, encoder: "TransformerEncoder", texts: list["Tokens"], shard: int = 0, n_shards: int = 1
) -> tuple[VectorCache, list[int]]:
    """Encode one shard of the distinct `texts` that the cache lacks. Return the cache and those texts' positions."""
    folder = context.cache / cache_name(context, encoder.section, encoder.precision)
    cache = VectorCache(folder, list(map(token_digest, texts)), encoder.dimension)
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
