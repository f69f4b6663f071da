"""The bert stage: a [CLS] vector for each tag, and for each profile in either pooling."""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from pipeline.config.schema import Side
from pipeline.progress import log
from pipeline.stages.embeddings.bert_encoder import BertEncoder, Tokens
from pipeline.stages.embeddings.vector_cache import VectorCache
from pipeline.stages.embeddings.vectors import Matrix, Profiles, mixture, read_profiles, write_vectors
from pipeline.store.hashing import hash_value
from pipeline.store.stage import BuildContext, StageReport

# Vectors go to the cache when there are this many, or after this long, which is the most that a kill loses.
SAVE_TEXTS, SAVE_SECONDS = 8192, 10.0

Pooling = Literal["sequence", "mean"]


@dataclass(frozen=True)
class Texts:
    distinct: list[Tokens]
    # Which of them each tag's and each profile's vector is the mean of.
    of_tags: csr_array
    of_sides: dict[Side, csr_array]
    truncated_tags: int
    windowed_profiles: int


def build(
    context: BuildContext, pooling: Pooling, precision: str, device: str, batch_tokens: int | None
) -> StageReport:
    return embed(context, BertEncoder(context.inputs["bert.model"], device, precision, batch_tokens), pooling)


def build_shard(
    context: BuildContext,
    number: int,
    count: int,
    pooling: Pooling,
    precision: str,
    device: str,
    batch_tokens: int | None,
) -> None:
    encoder = BertEncoder(context.inputs["bert.model"], device, precision, batch_tokens)
    _cached(context, encoder, _texts(read_profiles(context), encoder, pooling).distinct, number, count)


def embed(context: BuildContext, encoder: BertEncoder, pooling: Pooling) -> StageReport:
    profiles = read_profiles(context)
    texts = _texts(profiles, encoder, pooling)
    cache, new = _cached(context, encoder, texts.distinct)
    write_vectors(context, "bert", profiles, cache.read, texts.of_tags, texts.of_sides)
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


def _texts(profiles: Profiles, encoder: BertEncoder, pooling: Pooling) -> Texts:
    tokens = encoder.tokenize(profiles.tags)

    # Texts are told apart by their tokens, so an uncased encoder sees "Funny" and "funny" once.
    rows: dict[Tokens, int] = {}

    def row_of(text: Tokens) -> int:
        return rows.setdefault(text, len(rows))

    tag_rows = [row_of(encoder.windows([tag])[0][0]) for tag in tokens]
    of_sides, windowed = {}, 0
    for side, members in profiles.members.items():
        if pooling == "mean":
            of_sides[side] = mixture([[tag_rows[tag] for tag in tags] for tags in members])
            continue
        windows = [encoder.windows([tokens[tag] for tag in tags]) for tags in members]
        parts = [[row_of(text) for text, _ in of_profile] for of_profile in windows]
        of_sides[side] = mixture(parts, [[count for _, count in of_profile] for of_profile in windows])
        windowed += sum(len(of_profile) > 1 for of_profile in windows)
    truncated = sum(len(tag) > encoder.max_tokens - 2 for tag in tokens)
    return Texts(list(rows), mixture([[row] for row in tag_rows]), of_sides, truncated, windowed)


def _cached(
    context: BuildContext, encoder: BertEncoder, texts: list[Tokens], share: int = 0, shares: int = 1
) -> tuple[VectorCache, list[int]]:
    """The cache with every text of the share in it, and which of those were new."""
    cache = VectorCache(context.cache / _cache_name(context, encoder), texts, encoder.dimension)
    new = [row for row in cache.missing() if row % shares == share]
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
