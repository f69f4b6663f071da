"""A split as batches of tensors, sharded across a DataLoader's workers and torchrun's processes."""

import math
import os
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from recmodels.data.dataset import SPLITS, load_dataset
from recmodels.data.dataset_folder import INTERACTIONS, STREAM_ABOVE, read_manifest
from recmodels.data.row_histories import RowHistories, find_row_histories
from recmodels.data.streamed_batches import StreamedBatches
from recmodels.data.tables import count_rows
from recmodels.errors import ModelError
from recmodels.settings import Settings
from recmodels.tasks import Task, find_task

INDEX_COLUMNS = ("row_id", "user_idx", "item_idx")
DEFAULT_HISTORY_LENGTH = 50


class Batches(IterableDataset[dict[str, Tensor]]):
    """Yields the rows of a split in batches, each a dict of (rows,) tensors by column name.

    Under the list tasks, a batch also has the (rows, length) tensor `history`, as `find_row_histories` defines it.

    Every process gets the same number of batches, so that none blocks in a collective operation. No row is dropped or
    duplicated to achieve that, so batches may be smaller than `batch_size`.

    Args:
        folder: The dataset folder.
        split: "train", "valid" or "test".
        batch_size: The largest number of rows in a batch.
        shuffle: Whether to shuffle the rows in each epoch.
        seed: The seed of the shuffle, which must be the same in all processes.
        history_length: The largest number of items in a history, or 0 for no histories. None is the task's default.
        stream_above: A dataset with more interactions than this is streamed, and not loaded.
    """

    def __init__(
        self,
        folder: Path,
        split: str,
        batch_size: int,
        shuffle: bool,
        seed: int,
        history_length: int | None = None,
        stream_above: int = STREAM_ABOVE,
    ) -> None:
        if split not in SPLITS:
            raise ModelError(f'There is no split "{split}".\nChoose one of {", ".join(SPLITS)}.')
        if batch_size < 1:
            raise ModelError(f"batch_size cannot be {batch_size}.\nGive a batch size of at least 1.")
        if stream_above < 0:
            raise ModelError(f"stream_above cannot be {stream_above}.\nGive a number of rows, or 0 to always stream.")
        task = find_task(read_manifest(folder)["task"])
        history_length = _check_history_length(history_length, task)
        if distributed.is_available() and distributed.is_initialized():
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        else:
            rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        source = StreamedBatches if count_rows(folder / INTERACTIONS) > stream_above else _LoadedBatches
        self._source = source(folder, split, task, history_length, seed if shuffle else None, rank, world_size)
        n_rows = self._source.n_rows
        self._steps = math.ceil(n_rows / (batch_size * world_size))
        if self._steps * world_size > n_rows:
            raise ModelError(
                f"{n_rows} rows cannot give {world_size} processes equally many batches of up to "
                f"{batch_size}.\nUse larger batches, or fewer processes."
            )
        # The epoch is in shared memory, so that persistent workers see it change.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return self._steps

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, which selects the shuffle. Call it before each epoch, as with a DistributedSampler."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        if self._steps:
            worker = get_worker_info()
            steps = range(worker.id, self._steps, worker.num_workers) if worker else range(self._steps)
            yield from self._source.batches(self._steps, int(self._epoch), steps)


class _LoadedBatches:
    """Holds a whole split in memory. Its arguments and its method are those of `StreamedBatches`."""

    def __init__(
        self, folder: Path, split: str, task: Task, history_length: int, seed: int | None, rank: int, world_size: int
    ) -> None:
        table = pq.read_table(folder / INTERACTIONS, filters=[("split", "=", split)])
        repeat = table["repeat"].to_numpy()
        dtypes = dict.fromkeys(INDEX_COLUMNS, "int64") | {task.target_column: "float32"}
        self._columns = {
            name: torch.from_numpy(table[name].to_numpy().astype(dtype).repeat(repeat))
            for name, dtype in dtypes.items()
        }
        self.n_rows, self._seed, self._rank, self._world_size = int(repeat.sum()), seed, rank, world_size
        self._histories = None
        if history_length and self.n_rows:
            dataset = load_dataset(folder, Settings())
            histories, spans = find_row_histories(dataset, split)
            # The rows of a list dataset all count once, so their positions here are those in the split.
            self._columns |= spans
            length = min(history_length, int(histories.lengths.max()))
            self._histories = RowHistories(histories.items, length, dataset.features.n_items)

    def batches(self, n_steps: int, epoch: int, steps: range) -> Iterator[dict[str, Tensor]]:
        order = torch.arange(self.n_rows)
        if self._seed is not None:
            order = torch.from_numpy(np.random.default_rng([self._seed, epoch]).permutation(self.n_rows))
        own = order.tensor_split(n_steps * self._world_size)[self._rank :: self._world_size]
        for step in steps:
            batch = {name: column[own[step]] for name, column in self._columns.items()}
            yield self._histories.add_to(batch) if self._histories else batch


def _check_history_length(length: int | None, task: Task) -> int:
    if length is None:
        return DEFAULT_HISTORY_LENGTH if task.has_only_positives else 0
    if isinstance(length, bool) or not isinstance(length, Integral) or length < 0:
        raise ModelError(f"history_length cannot be {length!r}.\nGive a whole number, or 0 for no histories.")
    if length and not task.has_only_positives:
        raise ModelError(
            f"The batches of a dataset for the task {task.name} have no histories.\n"
            "Leave out history_length, or prepare the dataset with task=ranking or task=next-item."
        )
    return int(length)
