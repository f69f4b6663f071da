"""The vectors of every text that one encoder has seen, shared by all datasets of a data directory.

They lie in files that never change, each written whole and named by its SHA-256, so that no run needs a lock.
"""

import hashlib
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.progress import log
from pipeline.store.atomic import publish
from pipeline.store.hashing import hash_file
from pipeline.store.location import mark_used

# Raise it when a text's vector, or the files' layout, changes. Other versions' folders are not read.
VERSION = 1
DIGEST_BYTES = 16


class VectorCache:
    """Of the given distinct `texts`, which the methods name by their positions."""

    def __init__(self, folder: Path, texts: Sequence[Sequence[int]], dimension: int) -> None:
        self._folder, self._dimension = folder / f"v{VERSION}", dimension
        self._schema = pa.schema({"text": pa.binary(DIGEST_BYTES), "vector": pa.list_(pa.float32(), dimension)})
        self._digests = [
            hashlib.blake2b(np.array(text, "<i4").tobytes(), digest_size=DIGEST_BYTES).digest() for text in texts
        ]
        mark_used(folder)
        self._files: list[Path] = []
        self._file_of, self._row_of = np.full(len(texts), -1), np.zeros(len(texts), np.int64)
        position_of = {digest: position for position, digest in enumerate(self._digests)}
        for file in sorted(self._folder.glob("*.arrow")):
            try:
                stored = self._mapped(file)["text"].to_pylist()
            except (pa.ArrowException, OSError, ValueError) as error:
                log.warning("%s cannot be read (%s), so its texts are encoded again. Delete it.", file, error)
                continue
            positions = np.array([position_of.get(digest, -1) for digest in stored], np.int64)
            rows = np.flatnonzero(positions >= 0)
            self._note(file, positions[rows], rows)

    def missing(self) -> list[int]:
        return np.flatnonzero(self._file_of < 0).tolist()

    def add(self, positions: Sequence[int], vectors: NDArray[np.float32]) -> None:
        columns = [
            [self._digests[position] for position in positions],
            pa.FixedSizeListArray.from_arrays(vectors.ravel(), self._dimension),
        ]
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"{uuid.uuid4().hex}.draft"
        try:
            with draft.open("wb") as stream, pa.ipc.new_file(stream, self._schema) as writer:
                writer.write_batch(pa.record_batch(columns, schema=self._schema))
            file = self._folder / f"{hash_file(draft)}.arrow"
            publish(draft, file)
        finally:
            draft.unlink(missing_ok=True)
        self._note(file, np.array(positions), np.arange(len(positions)))

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float32]:
        vectors = np.empty((len(positions), self._dimension), np.float32)
        file_of = self._file_of[positions]
        assert (file_of >= 0).all()
        for number in np.unique(file_of):
            # Mapped for this moment only, or its pages would add up in the process's memory.
            stored = self._mapped(self._files[number])["vector"].values.to_numpy().reshape(-1, self._dimension)
            is_here = file_of == number
            vectors[is_here] = stored[self._row_of[positions[is_here]]]
        return vectors

    def _note(self, file: Path, positions: NDArray[np.int64], rows: NDArray[np.int64]) -> None:
        self._file_of[positions], self._row_of[positions] = len(self._files), rows
        self._files.append(file)

    def _mapped(self, file: Path) -> pa.RecordBatch:
        with pa.memory_map(str(file)) as source:
            batch = pa.ipc.open_file(source).get_batch(0)
        if batch.schema != self._schema:
            raise ValueError("it has other columns")
        return batch
