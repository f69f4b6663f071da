"""Embed each tag and each profile with BERT's [CLS] vector."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.schema import Side
from pipeline.progress import log
from pipeline.stages.embeddings.bert_encoder import BertEncoder, Tokens
from pipeline.stages.embeddings.stage import Pooling
from pipeline.stages.embeddings.vector_cache import VectorCache
from pipeline.stages.embeddings.vectors import Matrix, TagProfiles, pooling_weights, read_profiles, write_vectors
from pipeline.store.hashing import hash_value
from pipeline.store.stage import BuildContext, StageReport

# New vectors are saved to the cache after this many texts or seconds, which bounds the work that a kill loses.
SAVE_TEXTS, SAVE_SECONDS = 8192, 10.0


@dataclass(frozen=True)
class Texts:
    """This holds the distinct token sequences to encode, and how their vectors are pooled into tags and profiles."""

    distinct: list[Tokens]
    # These pool the texts' vectors, and have the shapes (tags, texts), (users, texts) and (items, texts).
    tag_weights: csr_array
    profile_weights: dict[Side, csr_array]
    truncated_tags: int
    windowed_profiles: int


def build(context: BuildContext, bert: Mapping[str, Any], device: str, batch_tokens: int | None) -> StageReport:
    """Load the encoder and write the vectors. `bert` holds the recipe's `pooling` and `precision`."""
    encoder = BertEncoder(context.inputs["bert.model"], device, bert["precision"], batch_tokens)
    return embed(context, encoder, bert["pooling"])


def build_shard(
    context: BuildContext,
    number: int,
    count: int,
    bert: Mapping[str, Any],
    device: str,
    batch_tokens: int | None,
) -> None:
    """Encode shard `number` of `count` into the vector cache, where `build` then finds it."""
    encoder = BertEncoder(context.inputs["bert.model"], device, bert["precision"], batch_tokens)
    texts = _collect_texts(read_profiles(context), encoder, bert["pooling"])
    _fill_cache(context, encoder, texts.distinct, number, count)


def embed(context: BuildContext, encoder: BertEncoder, pooling: Pooling) -> StageReport:
    """Encode the texts that the cache lacks, and write the tag, user and item vectors."""
    profiles = read_profiles(context)
    texts = _collect_texts(profiles, encoder, pooling)
    cache, new = _fill_cache(context, encoder, texts.distinct)
    write_vectors(context, "bert", profiles, cache.read, texts.tag_weights, texts.profile_weights)
    return {
        "cache": _cache_name(context, encoder),
        "bert": {
            "dimension": encoder.dimension,
            "precision": encoder.precision,
            "texts": len(texts.distinct),
            "texts_encoded": len(new),
            "tokens_encoded": sum(len(texts.distinct[row]) for row in new),
            "truncated_tags": texts.truncated_tags,
            "profiles_in_several_windows": texts.windowed_profiles,
        },
    }


def _collect_texts(profiles: TagProfiles, encoder: BertEncoder, pooling: Pooling) -> Texts:
    tokens = encoder.tokenize(profiles.tags)

    # Texts are deduplicated by their tokens, so an uncased encoder sees "Funny" and "funny" once.
    rows: dict[Tokens, int] = {}

    def add_text(text: Tokens) -> int:
        return rows.setdefault(text, len(rows))

    tag_rows = [add_text(encoder.windows([tag])[0][0]) for tag in tokens]
    profile_weights, windowed = {}, 0
    for side, tag_positions in profiles.tag_positions.items():
        if pooling == "mean":
            profile_weights[side] = pooling_weights([[tag_rows[tag] for tag in tags] for tags in tag_positions])
            continue
        window_rows, tag_counts = [], []
        for tags in tag_positions:
            windows = encoder.windows([tokens[tag] for tag in tags])
            window_rows.append([add_text(text) for text, _ in windows])
            tag_counts.append([count for _, count in windows])
            if len(windows) > 1:
                windowed += 1
        profile_weights[side] = pooling_weights(window_rows, tag_counts)
    truncated = sum(len(tag) > encoder.max_tokens - 2 for tag in tokens)
    return Texts(list(rows), pooling_weights([[row] for row in tag_rows]), profile_weights, truncated, windowed)


def _fill_cache(
    context: BuildContext, encoder: BertEncoder, texts: list[Tokens], shard: int = 0, n_shards: int = 1
) -> tuple[VectorCache, list[int]]:
    """Encode one shard of the texts that the cache lacks. Return the cache and the positions of those texts."""
    cache = VectorCache(context.cache / _cache_name(context, encoder), texts, encoder.dimension)
    new = [row for row in cache.missing() if row % n_shards == shard]
    counts = f"{len(new):,} new texts of {len(texts):,}"
    log.info("bert: encoding %s, on %s in %s", counts, encoder.device.type, encoder.precision)
    _encode_into(cache, encoder, texts, new)
    return cache, new


def _cache_name(context: BuildContext, encoder: BertEncoder) -> str:
    return f"{hash_value(context.fingerprints['bert.model'])[:20]}-{encoder.precision}"


def _encode_into(cache: VectorCache, encoder: BertEncoder, texts: list[Tokens], new: list[int]) -> None:
    rows: list[int] = []
    parts: list[Matrix] = []
    saved_at = time.monotonic()
    for batch, vectors in encoder.batches([texts[row] for row in new]):
        rows += [new[position] for position in batch]
        parts.append(vectors)
        if len(rows) >= SAVE_TEXTS or time.monotonic() - saved_at >= SAVE_SECONDS:
            cache.add(rows, np.concatenate(parts))
            rows, parts, saved_at = [], [], time.monotonic()
    if rows:
        cache.add(rows, np.concatenate(parts))
