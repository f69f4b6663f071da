"""One process's batches of a split that does not fit in memory."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from recmodels.data import streaming
from recmodels.data.dataset import SPLITS, Dataset, Features, split_rows
from recmodels.data.dataset_folder import ITEMS
from recmodels.data.row_histories import SPAN_COLUMNS, RowHistories, find_row_histories
from recmodels.data.shuffle_file import ShuffleFile, TemporaryArray
from recmodels.data.tables import count_rows
from recmodels.tasks import Task


class StreamedBatches:
    """Copies every `world_size`th row of a split to a temporary file, and reads each epoch's batches from that.

    Args:
        folder: The dataset folder.
        split: The split.
        task: The dataset's task.
        history_length: The largest number of items in a history, or 0 for no histories.
        seed: The seed of the shuffle, or None to keep the rows in order.
        rank: This process's number.
        world_size: The number of processes.
    """

    def __init__(
        self, folder: Path, split: str, task: Task, history_length: int, seed: int | None, rank: int, world_size: int
    ) -> None:
        self._seed, self._rank, self._target_column = seed, rank, task.target_column
        self._n_items, self._history_length, self._longest_history = count_rows(folder / ITEMS), history_length, 0
        self._buffer_rows = streaming.BUFFER_ROWS
        fields = [("row_id", "int64"), ("user_idx", "int32"), ("item_idx", "int32"), (task.target_column, "float32")]
        fields += [(name, "int64") for name in SPAN_COLUMNS if history_length]
        rng = None if seed is None else np.random.default_rng([seed, rank])
        self._file = ShuffleFile(fields, self._buffer_rows, rng, rank, world_size)
        # The items of all users' histories, end to end.
        self._events = TemporaryArray(np.int32)
        for table in streaming.read_user_chunks(folder, self._buffer_rows):
            rows = split_rows(table, split, task)
            columns = {"row_id": rows.row_id, "user_idx": rows.user, "item_idx": rows.item}
            columns[task.target_column] = rows.target
            if history_length:
                columns |= self._append_histories(table, split, task)
            self._file.append({name: column.numpy() for name, column in columns.items()}, rows.repeat.numpy())
        # It counts the rows of all processes.
        self.n_rows = self._file.n_appended

    def batches(self, n_steps: int, epoch: int, steps: range) -> Iterator[dict[str, Tensor]]:
        """Divide this process's rows into `n_steps` batches of nearly equal size, and yield those among `steps`."""
        rng = None if self._seed is None else np.random.default_rng([self._seed, self._rank, 1 + epoch])
        size, n_larger = divmod(len(self._file), n_steps)

        def first_row(step: int) -> int:
            return step * size + min(step, n_larger)

        events = torch.from_numpy(self._events.view(0, len(self._events)))
        histories = RowHistories(events, min(self._history_length, self._longest_history), self._n_items)
        steps_per_buffer = max(1, self._buffer_rows // size)
        buffers = [range(n_steps)[first : first + steps_per_buffer] for first in range(0, n_steps, steps_per_buffer)]
        sizes = [first_row(buffer.stop) - first_row(buffer.start) for buffer in buffers]
        # Each of a DataLoader's workers reads every buffer, so that their number does not change the batches.
        for buffer, rows in zip(buffers, self._file.buffers(sizes, rng), strict=True):
            order, offset = rng.permutation(len(rows)) if rng else np.arange(len(rows)), first_row(buffer.start)
            for step in (step for step in buffer if step in steps):
                chosen = rows.take(order[first_row(step) - offset : first_row(step + 1) - offset])
                batch = {
                    name: torch.from_numpy(chosen[name].astype("float32" if name == self._target_column else "int64"))
                    for name in rows.dtype.names or ()
                }
                yield histories.add_to(batch) if self._history_length else batch

    def _append_histories(self, table: pa.Table, split: str, task: Task) -> dict[str, Tensor]:
        """Write the histories of a chunk's users, and return the SPAN_COLUMNS of its rows in the split."""
        # The chunk is a dataset of its own, whose users count from 0. Histories need no statistics of the targets.
        first_user, last_user = (table["user_idx"][position].as_py() for position in (0, -1))
        features = Features(task, last_user - first_user + 1, self._n_items, 0, 0.0, 0.0, 0.0)
        parts = {name: split_rows(table, name, task) for name in SPLITS[: SPLITS.index(split) + 1]}
        chunk = Dataset(features, {name: replace(rows, user=rows.user - first_user) for name, rows in parts.items()})
        histories, spans = find_row_histories(chunk, split)
        spans |= {name: spans[name] + len(self._events) for name in ("start", "end")}
        self._events.append(histories.items.numpy())
        self._longest_history = max(self._longest_history, int(histories.lengths.max()))
        return spans
