"""The training loop for rows that do not fit in memory."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from recmodels.data.dataset import Interactions
from recmodels.data.shuffle_file import ShuffleFile
from recmodels.data.streaming import TrainingStream
from recmodels.progress import reporting_progress, start_progress
from recmodels.training.trainer import Trainer

if TYPE_CHECKING:
    from recmodels.models.neural import NeuralRecommender

TRAINING_ROW = np.dtype([("user", np.int32), ("item", np.int32), ("target", np.float32)])
# The batches are shared out evenly, so with this limit each buffer has a full one. Steps with fixed shapes need that.
MIN_BATCHES_PER_BUFFER = 3


def write_shuffle_file(stream: TrainingStream, seed: int) -> ShuffleFile:
    """Copy the training rows to a temporary file, each as often as it counts."""
    file = ShuffleFile(TRAINING_ROW, stream.buffer_rows, np.random.default_rng(seed))
    for rows in stream.chunks():
        file.append({name: getattr(rows, name).numpy() for name in ("user", "item", "target")}, rows.repeat.numpy())
    return file


class StreamingTrainer(Trainer):
    """A Trainer that takes each epoch's rows from a file, one buffer at a time.

    The training rows that `train` is given are only the histories of the validation rows' users.

    Args:
        model: The model, already on its device.
        precision: "float32", or "bfloat16" for mixed precision.
        file: The training rows.
        buffer_rows: About this many of them are in memory at a time.
    """

    def __init__(self, model: NeuralRecommender, precision: str, file: ShuffleFile, buffer_rows: int) -> None:
        super().__init__(model, precision, len(file))
        batch_size = model.settings.batch_size
        self._file, self._n_batches = file, math.ceil(len(file) / batch_size)
        n_buffers = math.ceil(self._n_batches / max(buffer_rows // batch_size, MIN_BATCHES_PER_BUFFER))
        # Buffers hold whole batches, so only the last batch of an epoch is short.
        bounds = np.arange(n_buffers + 1) * self._n_batches // n_buffers * batch_size
        self._buffer_sizes: list[int] = np.diff(bounds.clip(max=len(file))).tolist()
        # Steps with fixed shapes are bound to their rows' tensors, so the same ones are filled again and again.
        capacity = max(self._buffer_sizes)
        user, item, repeat = torch.zeros(3, capacity, dtype=torch.int64)
        target, sampled = torch.zeros(capacity), torch.zeros(capacity, dtype=torch.bool)
        self._buffer = Interactions(torch.arange(capacity), user, item, target, repeat, sampled)

    def train_epoch(self, train: Interactions, label: str = "epoch") -> Tensor:
        # A checkpoint holds torch's generator, so a resumed run draws the same buffers.
        rng = np.random.default_rng(int(torch.randint(1 << 62, ())))
        losses, advance = [], start_progress(label, self._n_batches, "steps")
        # The steps of all buffers count towards one report.
        with reporting_progress(lambda *_: advance):
            for rows in self._file.buffers(self._buffer_sizes, rng):
                for name in ("user", "item", "target"):
                    getattr(self._buffer, name).numpy()[: len(rows)] = rows[name]
                # What is left of a longer buffer does not count.
                self._buffer.repeat[: len(rows)], self._buffer.repeat[len(rows) :] = 1, 0
                losses.append(super().train_epoch(self._buffer, label) * len(rows))
        return torch.stack(losses).sum() / len(self._file)
