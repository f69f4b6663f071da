"""Embed each item's text with a sentence encoder."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pipeline.config.schema import ITEM_TEXTS, TEXT
from pipeline.stages import tables
from pipeline.stages.embeddings.cached_encoding import cache_name, fill_cache
from pipeline.stages.embeddings.encoder_source import remember_folder
from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder
from pipeline.stages.embeddings.transformer import Tokens
from pipeline.stages.embeddings.vectors import Matrix, encoder_report, write_item_vectors
from pipeline.stages.encoders.text import LOCAL_MODEL
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, text: Mapping[str, str], device: str, batch_tokens: int | None) -> StageReport:
    """Encode the texts that the cache lacks, and write the item vectors. `text` holds `model` and `precision`."""
    encoder = SentenceEncoder(context.inputs["text.model"], device, text["precision"], batch_tokens)
    distinct, rows = distinct_tokens(encoder, tables.read(context, ITEM_TEXTS)[TEXT].to_list())
    cache, new = fill_cache(context, encoder, distinct)

    def lookup(items: NDArray[np.int64]) -> Matrix:
        vectors, has_text = np.zeros((len(items), encoder.dimension), np.float32), rows[items] >= 0
        vectors[has_text] = cache.read(rows[items][has_text])
        return vectors

    write_item_vectors(context, "text", len(rows), lookup)
    folder = cache_name(context, encoder)
    if text["model"] == LOCAL_MODEL:
        remember_folder(context.cache / folder, context.inputs["text.model"])
    return {
        "cache": folder,
        **encoder_report(
            "text",
            encoder.dimension,
            len(distinct),
            cache.seconds(),
            texts_encoded=len(new),
            model=text["model"],
            fingerprint=context.fingerprints["text.model"],
            precision=encoder.precision,
            pooling="+".join(encoder.config.pooling),
            prompt=encoder.prompt,
            max_tokens=encoder.max_tokens,
            texts_at_max_tokens=sum(len(tokens) == encoder.max_tokens for tokens in distinct),
        ),
    }


def build_shard(
    context: BuildContext, number: int, count: int, text: Mapping[str, str], device: str, batch_tokens: int | None
) -> None:
    """Encode shard `number` of `count` into the vector cache, where `build` then finds it."""
    encoder = SentenceEncoder(context.inputs["text.model"], device, text["precision"], batch_tokens)
    distinct, _ = distinct_tokens(encoder, tables.read(context, ITEM_TEXTS)[TEXT].to_list())
    fill_cache(context, encoder, distinct, number, count)


def distinct_tokens(encoder: SentenceEncoder, texts: list[str | None]) -> tuple[list[Tokens], NDArray[np.int64]]:
    """Return the texts' distinct token sequences, and each text's position among them, which is -1 if it is empty."""
    present = [number for number, text in enumerate(texts) if text]
    positions: dict[Tokens, int] = {}
    rows = np.full(len(texts), -1)
    for number, tokens in zip(present, encoder.tokenize([text for text in texts if text]), strict=True):
        if tokens:
            rows[number] = positions.setdefault(tokens, len(positions))
    return list(positions), rows
