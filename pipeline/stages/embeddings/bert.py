"""Embed each tag and each profile with BERT's [CLS] vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy.sparse import csr_array

from pipeline.config.schema import Side
from pipeline.stages.embeddings.bert_encoder import BertEncoder
from pipeline.stages.embeddings.cached_encoding import cache_name, fill_cache
from pipeline.stages.embeddings.encoder_source import remember_folder
from pipeline.stages.embeddings.sentence_config import stated_pooling
from pipeline.stages.embeddings.stage import Pooling
from pipeline.stages.embeddings.transformer import Tokens
from pipeline.stages.embeddings.vectors import (
    TagProfiles,
    encoder_report,
    pooling_weights,
    read_profiles,
    write_vectors,
)
from pipeline.store.stage import BuildContext, StageReport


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
    report = embed(context, encoder, bert["pooling"])
    remember_folder(context.cache / report["cache"], context.inputs["bert.model"])
    report["encoders"]["bert"]["warnings"] = _pooling_warnings(context.inputs["bert.model"])
    return report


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
    texts = collect_texts(read_profiles(context), encoder, bert["pooling"])
    fill_cache(context, encoder, texts.distinct, number, count)


def embed(context: BuildContext, encoder: BertEncoder, pooling: Pooling) -> StageReport:
    """Encode the texts that the cache lacks, and write the tag, user and item vectors."""
    profiles = read_profiles(context)
    texts = collect_texts(profiles, encoder, pooling)
    cache, new = fill_cache(context, encoder, texts.distinct)
    write_vectors(context, "bert", profiles, cache.read, texts.tag_weights, texts.profile_weights)
    return {
        "cache": cache_name(context, encoder.section, encoder.precision),
        **encoder_report("bert", encoder.dimension, len(texts.distinct), cache.seconds()),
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


def collect_texts(profiles: TagProfiles, encoder: BertEncoder, pooling: Pooling) -> Texts:
    """Turn the tags and profiles into token sequences."""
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


def _pooling_warnings(folder: Path) -> list[str]:
    modes = stated_pooling(folder)
    if not modes or "cls" in modes:
        return []
    return [
        f"bert.model was trained for {' and '.join(modes)} pooling, but [bert] takes its [CLS] vector.\n"
        "To use it as it was trained, give it as text.model, with text.enabled=true and text.columns=tags."
    ]
