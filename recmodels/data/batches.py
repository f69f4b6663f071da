"""A split as batches of tensors, shared out among a DataLoader's workers and torchrun's processes."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from recmodels.data.dataset import SPLITS
from recmodels.data.dataset_folder import INTERACTIONS
from recmodels.errors import ModelError

COLUMNS = {"row_id": np.int64, "user_idx": np.int64, "item_idx": np.int64, "label": np.float32, "rating": np.float32}


class Batches(IterableDataset[dict[str, Tensor]]):
    """All processes get equally many batches, so that none waits for ever, yet no row is repeated or left out."""

    def __init__(self, folder: Path, split: str, batch_size: int, shuffle: bool, seed: int) -> None:
        if split not in SPLITS or batch_size < 1:
            raise ModelError(f"Give a split out of {', '.join(SPLITS)}, and a batch size of at least 1.")
        table = pq.read_table(folder / INTERACTIONS, filters=[("split", "=", split)])
        repeat = table["repeat"].to_numpy()
        self._columns = {
            name: torch.from_numpy(table[name].to_numpy().astype(kind).repeat(repeat))
            for name, kind in COLUMNS.items()
            if name in table.column_names
        }
        self._rows, self._seed = int(repeat.sum()), seed if shuffle else None
        if distributed.is_available() and distributed.is_initialized():
            self._rank, self._processes = distributed.get_rank(), distributed.get_world_size()
        else:
            self._rank, self._processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self._steps = math.ceil(self._rows / (batch_size * self._processes))
        if self._steps * self._processes > self._rows:
            raise ModelError(
                f"{self._rows} rows cannot give {self._processes} processes equally many batches of up to "
                f"{batch_size}.\nUse larger batches, or fewer processes."
            )
        # Shared, so that persistent workers see it change.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return self._steps

    def set_epoch(self, epoch: int) -> None:
        """Each epoch has an order of its own, which is the same in all processes."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        if not self._rows:
            return
        order = torch.arange(self._rows)
        if self._seed is not None:
            order = torch.from_numpy(np.random.default_rng([self._seed, int(self._epoch)]).permutation(self._rows))
        batches = order.tensor_split(self._steps * self._processes)[self._rank :: self._processes]
        worker = get_worker_info()
        for rows in batches[worker.id :: worker.num_workers] if worker else batches:
            yield {name: column[rows] for name, column in self._columns.items()}
