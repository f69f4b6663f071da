"""Shuffling more rows than fit in memory, through a temporary file.

A dataset is in the order of its users. A buffer of its row groups would therefore give a user all of an epoch's updates
at once, and the L2 penalty would then wear them away. Here every buffer takes its share of every part of the dataset.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from multiprocessing import reduction
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike, NDArray

from recmodels.errors import ModelError


class TemporaryArray:
    """A one-dimensional array in a temporary file. The file has no name, so not even a killed process leaves it."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype, self._length = np.dtype(dtype), 0
        self._own(tempfile.TemporaryFile())  # noqa: SIM115

    def __len__(self) -> int:
        return self._length

    def append(self, values: NDArray[Any]) -> None:
        """Write values at the end."""
        try:
            self._file.write(np.ascontiguousarray(values, self.dtype).data)
            self._file.flush()
        except OSError as error:
            raise ModelError(
                f"The rows to stream cannot be written to a temporary file in {tempfile.gettempdir()} "
                f"({error.strerror}).\nSet the variable TMPDIR to a folder with more free space."
            ) from None
        self._length += len(values)

    def view(self, start: int, stop: int) -> NDArray[Any]:
        """Map a range into memory for as long as the result is kept. Any number of processes may do so at once."""
        if start == stop:
            return np.empty(0, self.dtype)
        return np.asarray(np.memmap(self._file, self.dtype, "r+", start * self.dtype.itemsize, stop - start))

    # A DataLoader's worker that is spawned, and not forked, gets a descriptor of the same file.
    def __getstate__(self) -> tuple[np.dtype[Any], int, Any]:
        return self.dtype, self._length, reduction.DupFd(self._file.fileno())

    def __setstate__(self, state: tuple[np.dtype[Any], int, Any]) -> None:
        self.dtype, self._length, descriptor = state
        self._own(os.fdopen(descriptor.detach(), "r+b"))

    def _own(self, file: BinaryIO) -> None:
        self._file = file
        weakref.finalize(self, file.close)


class ShuffleFile:
    """Rows that are written once, in blocks that are each shuffled, and are then read in buffers in every epoch.

    A buffer takes a run of rows from each block, in proportion to the block's size. So it is a stratified random sample
    of all rows, and an epoch reads each row once.

    Args:
        dtype: The structured type of a row.
        block_rows: The largest number of rows in a block.
        rng: It shuffles the blocks. Without it, the rows keep their order.
        rank: Of the rows that are appended, every `world_size`th is kept, starting with this one.
        world_size: The number of processes that share the rows out.
    """

    def __init__(
        self, dtype: DTypeLike, block_rows: int, rng: np.random.Generator | None, rank: int = 0, world_size: int = 1
    ) -> None:
        self._rows, self._block_rows, self._rng = TemporaryArray(dtype), block_rows, rng
        self._rank, self._world_size = rank, world_size
        self._block_sizes: list[int] = []
        # It counts each repeat, and the rows of the other ranks.
        self.n_appended = 0

    def __len__(self) -> int:
        return len(self._rows)

    def append(self, columns: dict[str, NDArray[Any]], repeat: NDArray[np.integer]) -> None:
        """Write each row of the (rows,) columns as often as `repeat` says."""
        rows = np.empty(len(repeat), self._rows.dtype)
        for name, column in columns.items():
            rows[name] = column
        ends, n_copies = repeat.cumsum(), int(repeat.sum())
        own_copies = range((self._rank - self.n_appended) % self._world_size, n_copies, self._world_size)
        for start in range(0, len(own_copies), self._block_rows):
            copies = own_copies[start : start + self._block_rows]
            positions = ends.searchsorted(np.arange(copies.start, copies.stop, copies.step), side="right")
            if self._rng:
                self._rng.shuffle(positions)
            self._rows.append(rows.take(positions))
            self._block_sizes.append(len(positions))
        self.n_appended += n_copies

    def buffers(self, sizes: Iterable[int], rng: np.random.Generator | None) -> Iterator[NDArray[Any]]:
        """Yield one epoch's rows. Within a buffer they are in the order of the blocks, so the caller shuffles it.

        Args:
            sizes: The number of rows in each buffer. They add up to the length of the file.
            rng: It chooses where each block's runs start, so that other rows meet in each epoch. Without it, the
                buffers follow the order of the file.
        """
        if rng is None:
            start = 0
            for size in sizes:
                yield self._rows.view(start, start := start + size)
            return
        block_sizes = np.array(self._block_sizes)
        block_starts = block_sizes.cumsum() - block_sizes
        offsets, unread = rng.integers(block_sizes), block_sizes
        for size in sizes:
            # Rounding the cumulative shares makes them add up to exactly `size`.
            counts = np.diff(unread.cumsum() * size // unread.sum(), prepend=0)
            yield self._read_runs(block_starts, block_sizes, offsets, counts)
            offsets, unread = (offsets + counts) % block_sizes, unread - counts

    def _read_runs(self, *by_block: NDArray[np.int64]) -> NDArray[Any]:
        """Join a run of rows from each block. A run that reaches the end of its block goes on at the start."""
        # numpy copies bytes much faster than the fields of a structured type.
        runs = []
        for start, size, offset, count in zip(*(values.tolist() for values in by_block), strict=True):
            for first, last in ((offset, min(offset + count, size)), (0, max(offset + count - size, 0))):
                runs.append(self._rows.view(start + first, start + last).tobytes())
        return np.frombuffer(b"".join(runs), self._rows.dtype)
