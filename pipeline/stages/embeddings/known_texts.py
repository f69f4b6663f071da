"""Remember which tokens each text had, so that cached vectors are found without loading the encoder."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from pipeline.cache_files import load_tables, save_table
from pipeline.stages.embeddings.vector_cache import DIGEST_BYTES

# Raise it when a text's tokens, or the files' layout, change. Other versions' folders are not read.
VERSION = 1
_SCHEMA = pa.schema({"text": pa.binary(DIGEST_BYTES), "tokens": pa.binary(DIGEST_BYTES), "length": pa.int32()})


class Tokenized(NamedTuple):
    """Identifies a text's tokens by their digest in the vector cache, and gives their number."""

    digest: bytes
    length: int


class KnownTexts:
    """Looks up and stores how one encoder has tokenized texts. Only the texts' digests are stored.

    Args:
        folder: The cache of one encoder at one precision.

    Attributes:
        encoder: The encoder's description for the manifest, or None if it has never been loaded.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder / f"texts-v{VERSION}"
        self._known: dict[bytes, Tokenized] = {}
        self.encoder: dict[str, Any] | None = None
        for table, description in load_tables(self._folder):
            self.encoder = description
            texts, digests, lengths = table.to_pydict().values()
            self._known.update(zip(texts, map(Tokenized, digests, lengths), strict=True))

    def find(self, texts: Sequence[str]) -> dict[str, Tokenized] | None:
        """Return the tokens of each text, or None unless all of them are known."""
        try:
            return {text: self._known[_digest(text)] for text in texts}
        except KeyError:
            return None

    def add(self, tokenized: Mapping[str, Tokenized], encoder: Mapping[str, Any]) -> None:
        """Save those of the texts that are not known yet, with the encoder's description."""
        new = {key: tokens for text, tokens in tokenized.items() if (key := _digest(text)) not in self._known}
        if new:
            save_table(self._folder, pa.table([list(new), *zip(*new.values(), strict=True)], schema=_SCHEMA), encoder)


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=DIGEST_BYTES).digest()
