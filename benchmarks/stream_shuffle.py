"""Whether `mf` learns as well from a stream with a small buffer as from a full shuffle.

python -m benchmarks.stream_shuffle DATASET_FOLDER [--buffer 16384] [--seeds 3]

For comparison, it also trains with the usual way to stream Parquet: a buffer of the same size that is filled with eight
row groups in a random order. All three are measured on all validation rows.
"""

import argparse
import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from recmodels.data.dataset import Interactions, load_dataset
from recmodels.data.dataset_folder import read_manifest
from recmodels.data.streaming import open_streamed_dataset
from recmodels.models.factorization.mf import MatrixFactorization
from recmodels.recommender import FitContext
from recmodels.registry import settings_for
from recmodels.training.fit import fit_recommender

GROUPS_PER_BUFFER = 8


def with_row_group_buffer(buffer_rows: int) -> type[MatrixFactorization]:
    class RowGroupBuffer(MatrixFactorization):
        def training_batches(self, train: Interactions) -> Sequence[Tensor]:
            groups = torch.repeat_interleave(train.repeat).split(math.ceil(buffer_rows / GROUPS_PER_BUFFER))
            buffers = torch.cat([groups[number] for number in torch.randperm(len(groups))]).split(buffer_rows)
            return torch.cat([rows[torch.randperm(len(rows))] for rows in buffers]).split(self.settings.batch_size)

    return RowGroupBuffer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--buffer", type=int, default=16_384)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    settings = settings_for("mf", {"precision": "float32"}, task=read_manifest(arguments.dataset)["task"])
    loaded, streamed = (read(arguments.dataset, settings) for read in (load_dataset, open_streamed_dataset))
    streamed = replace(streamed, stream=replace(streamed.stream, buffer_rows=arguments.buffer))
    task, n_rows = loaded.features.task, loaded.features.n_train
    print(f"{n_rows:,} training rows, and a buffer of {arguments.buffer:,}")
    for label, dataset, model_class in (
        ("full shuffle", loaded, MatrixFactorization),
        ("streamed", streamed, MatrixFactorization),
        ("buffer of row groups", loaded, with_row_group_buffer(arguments.buffer)),
    ):
        values, epochs, seconds = [], [], 0.0
        for seed in range(arguments.seeds):
            started, context = time.process_time(), FitContext(seed, torch.device("cpu"))
            model, log = fit_recommender(partial(model_class, settings=settings), dataset, context)
            seconds += time.process_time() - started
            values.append(
                task.measure_trial(model, loaded.splits["train"], loaded.splits["valid"])[task.headline_metric]
            )
            epochs.append(len(log["epochs"]))
        each = ", ".join(f"{value:.4f}" for value in values)
        print(
            f"{label:21} {task.headline_metric} {statistics.mean(values):.4f} ({each}) in {epochs} epochs, "
            f"{seconds / sum(epochs):.2f} CPU seconds each",
            flush=True,
        )


if __name__ == "__main__":
    main()
