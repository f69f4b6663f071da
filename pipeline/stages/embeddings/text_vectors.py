"""Embed each item's text with a sentence encoder. Its libraries take seconds to import, so only new text loads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pipeline.config.schema import ITEM_TEXTS, TEXT
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.embeddings.cached_encoding import cache_name, fill_cache
from pipeline.stages.embeddings.encoder_source import remember_folder
from pipeline.stages.embeddings.known_texts import KnownTexts, Tokenized
from pipeline.stages.embeddings.vector_cache import VectorCache, token_digest
from pipeline.stages.embeddings.vectors import Matrix, encoder_report, write_item_vectors
from pipeline.stages.encoders.text import LOCAL_MODEL
from pipeline.store.stage import BuildContext, StageReport
from pipeline.store.store import import_object

if TYPE_CHECKING:
    from pipeline.stages.embeddings.sentence_encoder import SentenceEncoder
    from pipeline.stages.embeddings.transformer import Tokens


@dataclass(frozen=True)
class _CachedTexts:
    """Holds texts whose vectors are all in the cache.

    Attributes:
        tokenized: The tokens of each text.
        cache: The vectors of `_distinct(tokenized)`.
        encoder: The encoder's description for the manifest.
        n_encoded: The number of texts that this build has encoded.
    """

    tokenized: Mapping[str, Tokenized]
    cache: VectorCache
    encoder: Mapping[str, Any]
    n_encoded: int = 0


def build(context: BuildContext, text: Mapping[str, str], device: str, batch_tokens: int | None) -> StageReport:
    """Encode the texts that the cache lacks, and write the item vectors. `text` holds `model` and `precision`."""
    texts = tables.read(context, ITEM_TEXTS)[TEXT].to_list()
    found = _find_cached(context, texts, text["precision"]) or _encode(
        context, texts, _load_encoder(context, text["precision"], device, batch_tokens)
    )
    details = dict(found.encoder)
    dimension, distinct = details.pop("dimension"), _distinct(found.tokenized)
    positions = {tokens: position for position, tokens in enumerate(distinct)}
    rows = np.array([positions.get(found.tokenized[each], -1) if each else -1 for each in texts])

    def lookup(items: NDArray[np.int64]) -> Matrix:
        vectors, has_text = np.zeros((len(items), dimension), np.float32), rows[items] >= 0
        vectors[has_text] = found.cache.read(rows[items][has_text])
        return vectors

    write_item_vectors(context, "text", len(rows), lookup)
    folder = cache_name(context, "text", details["precision"])
    if text["model"] == LOCAL_MODEL:
        remember_folder(context.cache / folder, context.inputs["text.model"])
    return {
        "cache": folder,
        **encoder_report(
            "text",
            dimension,
            len(distinct),
            found.cache.seconds(),
            texts_encoded=found.n_encoded,
            model=text["model"],
            fingerprint=context.fingerprints["text.model"],
            **details,
            texts_at_max_tokens=sum(tokens.length == details["max_tokens"] for tokens in distinct),
        ),
    }


def build_shard(
    context: BuildContext, number: int, count: int, text: Mapping[str, str], device: str, batch_tokens: int | None
) -> None:
    """Encode shard `number` of `count` into the vector cache, where `build` then finds it."""
    texts = tables.read(context, ITEM_TEXTS)[TEXT].to_list()
    if not _find_cached(context, texts, text["precision"]):
        encoder = _load_encoder(context, text["precision"], device, batch_tokens)
        fill_cache(context, encoder, distinct_tokens(encoder, texts)[0], number, count)


def distinct_tokens(encoder: "SentenceEncoder", texts: list[str | None]) -> tuple[list["Tokens"], NDArray[np.int64]]:
    """Return the texts' distinct token sequences, and each text's position among them, which is -1 if it is empty."""
    present = [number for number, text in enumerate(texts) if text]
    positions: dict[Tokens, int] = {}
    rows = np.full(len(texts), -1)
    for number, tokens in zip(present, encoder.tokenize([text for text in texts if text]), strict=True):
        if tokens:
            rows[number] = positions.setdefault(tokens, len(positions))
    return list(positions), rows


def _find_cached(context: BuildContext, texts: Sequence[str | None], precision: str) -> _CachedTexts | None:
    """Return the texts if none of them is new. Only the encoder knows what "auto" means, so that has no such cache."""
    folder = context.cache / cache_name(context, "text", precision)
    known = KnownTexts(folder)
    if not known.encoder or (tokenized := known.find([text for text in texts if text])) is None:
        return None
    digests = [tokens.digest for tokens in _distinct(tokenized)]
    cache = VectorCache(folder, digests, known.encoder["dimension"])
    if cache.missing():
        return None
    log.info("text: all %s texts are cached", f"{len(digests):,}")
    return _CachedTexts(tokenized, cache, known.encoder)


def _load_encoder(context: BuildContext, precision: str, device: str, batch_tokens: int | None) -> "SentenceEncoder":
    encoder_class: type[SentenceEncoder] = import_object("pipeline.stages.embeddings.sentence_encoder:SentenceEncoder")
    return encoder_class(context.inputs["text.model"], device, precision, batch_tokens)


def _encode(context: BuildContext, texts: list[str | None], encoder: "SentenceEncoder") -> _CachedTexts:
    """Encode the texts that the vector cache lacks, and remember the tokens of all."""
    distinct, rows = distinct_tokens(encoder, texts)
    cache, new = fill_cache(context, encoder, distinct)
    # A text without tokens has the row -1, which picks the empty sequence.
    by_row = [Tokenized(token_digest(tokens), len(tokens)) for tokens in (*distinct, ())]
    tokenized = {text: by_row[row] for text, row in zip(texts, rows, strict=True) if text}
    description = {
        "dimension": encoder.dimension,
        "precision": encoder.precision,
        "pooling": "+".join(encoder.config.pooling),
        "prompt": encoder.prompt,
        "max_tokens": encoder.max_tokens,
    }
    KnownTexts(context.cache / cache_name(context, "text", encoder.precision)).add(tokenized, description)
    return _CachedTexts(tokenized, cache, description, len(new))


def _distinct(tokenized: Mapping[str, Tokenized]) -> list[Tokenized]:
    """Return the distinct token sequences that are not empty, in the order of `distinct_tokens`."""
    return [tokens for tokens in dict.fromkeys(tokenized.values()) if tokens.length]
