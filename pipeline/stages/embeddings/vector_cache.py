"""Cache the vector of every text that an encoder has seen, for all datasets of a data directory.

The files are immutable, written atomically and named by their SHA-256, so no run needs a lock.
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
from pipeline.store.size_limit import explaining_size_limit

# Raise it when a text's vector, or the files' layout, changes. Other versions' folders are not read.
VERSION = 1
DIGEST_BYTES = 16
# A file's metadata says under this key how long its vectors took to compute.
_SECONDS_KEY = b"seconds"


def token_digest(tokens: Sequence[int]) -> bytes:
    """Return the key under which the vector of a token sequence is cached."""
    return hashlib.blake2b(np.array(tokens, "<i4").tobytes(), digest_size=DIGEST_BYTES).digest()


class VectorCache:
    """This cache looks up and stores the vectors of a fixed list of texts.

    Args:
        folder: The cache of one encoder at one precision.
        digests: The `token_digest` of distinct texts. The methods refer to them by their positions in this list.
        dimension: The length of a vector.
    """

    def __init__(self, folder: Path, digests: Sequence[bytes], dimension: int) -> None:
        self._folder, self._dimension = folder / f"v{VERSION}", dimension
        self._schema = pa.schema({"text": pa.binary(DIGEST_BYTES), "vector": pa.list_(pa.float32(), dimension)})
        self._digests = digests
        mark_used(folder)
        self._files: list[Path] = []
        self._seconds_per_text: list[float] = []
        self._file_numbers, self._row_numbers = np.full(len(digests), -1), np.zeros(len(digests), np.int64)
        digest_positions = {digest: position for position, digest in enumerate(self._digests)}
        for file in sorted(self._folder.glob("*.arrow")):
            try:
                if hash_file(file) != file.stem:
                    raise ValueError("it has changed since it was written")
                batch = self._map_file(file)
                stored = batch["text"].to_pylist()
            except (pa.ArrowException, OSError, ValueError) as error:
                log.warning("%s cannot be read (%s), so its texts are encoded again. Delete it.", file, error)
                continue
            positions = np.array([digest_positions.get(digest, -1) for digest in stored], np.int64)
            rows = np.flatnonzero(positions >= 0)
            self._register(file, positions[rows], rows, _seconds_per_text(batch))

    def missing(self) -> list[int]:
        """Return the positions of the texts that have no cached vector."""
        return np.flatnonzero(self._file_numbers < 0).tolist()

    def seconds(self) -> float | None:
        """Return how long the texts took to encode, in whichever runs did that. The files of 0.1.0 do not say."""
        total = float(np.array(self._seconds_per_text)[self._file_numbers].sum())
        return None if np.isnan(total) else total

    def add(self, positions: Sequence[int], vectors: NDArray[np.float32], seconds: float) -> None:
        """Save the (positions, dimension) `vectors`, which took `seconds` to compute, as a new file."""
        columns = [
            [self._digests[position] for position in positions],
            pa.FixedSizeListArray.from_arrays(vectors.ravel(), self._dimension),
        ]
        file = _write_file(self._folder, pa.record_batch(columns, schema=self._schema), seconds)
        self._register(file, np.array(positions), np.arange(len(positions)), seconds / len(positions))

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the (positions, dimension) vectors, all of which must be cached."""
        vectors = np.empty((len(positions), self._dimension), np.float32)
        file_numbers = self._file_numbers[positions]
        assert (file_numbers >= 0).all()
        for number in np.unique(file_numbers):
            # The file is mapped only briefly, because its pages would otherwise accumulate in the process's memory.
            stored = self._map_file(self._files[number])["vector"].values.to_numpy().reshape(-1, self._dimension)
            in_file = file_numbers == number
            vectors[in_file] = stored[self._row_numbers[positions[in_file]]]
        return vectors

    def _register(
        self, file: Path, positions: NDArray[np.int64], rows: NDArray[np.int64], seconds_per_text: float
    ) -> None:
        self._file_numbers[positions], self._row_numbers[positions] = len(self._files), rows
        self._files.append(file)
        self._seconds_per_text.append(seconds_per_text)

    def _map_file(self, file: Path) -> pa.RecordBatch:
        with pa.memory_map(str(file)) as source:
            batch = pa.ipc.open_file(source).get_batch(0)
        if batch.schema != self._schema:
            raise ValueError("it has other columns")
        return batch


def read_vectors(file: Path) -> NDArray[np.float32]:
    """Return the (texts, dimension) vectors in one file of a cache."""
    batch = _read_file(file)
    vectors: NDArray[np.float32] = batch["vector"].values.to_numpy().reshape(batch.num_rows, -1)
    return vectors


def keep_rows(file: Path, is_kept: NDArray[np.bool_]) -> None:
    """Replace one file of a cache by one with only some of its vectors. No run may be using the cache."""
    batch = _read_file(file)
    if is_kept.any():
        _write_file(file.parent, batch.filter(is_kept), _seconds_per_text(batch) * int(is_kept.sum()))
    file.unlink()


def _read_file(file: Path) -> pa.RecordBatch:
    # It is not mapped, since Windows could then not delete it.
    with pa.OSFile(str(file)) as source:
        return pa.ipc.open_file(source).get_batch(0)


def _seconds_per_text(batch: pa.RecordBatch) -> float:
    return float((batch.schema.metadata or {}).get(_SECONDS_KEY, "nan")) / len(batch)


def _write_file(folder: Path, batch: pa.RecordBatch, seconds: float) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{uuid.uuid4().hex}.draft"
    try:
        with (
            explaining_size_limit(draft),
            draft.open("wb") as stream,
            pa.ipc.new_file(stream, batch.schema.with_metadata({_SECONDS_KEY: str(seconds)})) as writer,
        ):
            writer.write_batch(batch)
        file = folder / f"{hash_file(draft)}.arrow"
        publish(draft, file)
    finally:
        draft.unlink(missing_ok=True)
    return file
