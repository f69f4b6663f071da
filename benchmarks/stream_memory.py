"""Peak memory and rows a second against the number of rows, loaded and streamed, on synthetic dataset folders.

python -m benchmarks.stream_memory [--millions 5 20 80] [--load-up-to 20] [--work train batches]

`train` is a whole `python -m recmodels` with one epoch of a small `mf`, so that the rows and not the weights take the
memory and the time. `batches` is an epoch of `Dataset.batches`, and `--work histories` the same with histories.
Each runs in a process of its own. The times are CPU seconds without the imports.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import cost_of

N_USERS, N_ITEMS, ROWS_PER_GROUP = 100_000, 20_000, 1_000_000
SMALL_MF = {"epochs": 1, "dimension": 8, "batch_size": 16_384, "catalogue_users": 1000}


def write_dataset(folder: Path, n_rows: int) -> None:
    """Write ratings in the order of their users, as the pipeline does. The column `weight` serves the list tasks."""
    rng = np.random.default_rng(0)
    user_bias, item_bias = rng.normal(0, 0.5, N_USERS), rng.normal(0, 0.5, N_ITEMS)

    def row_group(start: int) -> pa.Table:
        row_id = np.arange(start, start + ROWS_PER_GROUP)
        user, item = np.int32(row_id * N_USERS // n_rows), np.int32(N_ITEMS * rng.random(len(row_id)) ** 3)
        rating = 3.5 + user_bias[user] + item_bias[item] + rng.normal(0, 0.7, len(row_id))
        columns = {
            "row_id": row_id,
            "user_idx": user,
            "item_idx": item,
            "split": pa.array(["train"] * 8 + ["valid", "test"]).take(rng.integers(10, size=len(row_id))),
            "repeat": np.ones_like(user),
            "rating": np.float32(rating.round().clip(1, 5)),
            "weight": np.ones(len(row_id), np.float32),
            "timestamp": 1_700_000_000 + row_id % 10_000_000,
        }
        return pa.table(columns)

    schema = row_group(0).schema
    with pq.ParquetWriter(
        folder / "interactions.parquet", schema, compression="zstd", use_dictionary=["split"]
    ) as file:
        for start in range(0, n_rows, ROWS_PER_GROUP):
            file.write_table(row_group(start))
    for side, count in (("user", N_USERS), ("item", N_ITEMS)):
        index = pa.array(np.arange(count, dtype=np.int32))
        pq.write_table(
            pa.table({f"{side}_idx": index, f"{side}_id": index.cast("string")}), folder / f"{side}s.parquet"
        )


def write_manifest(folder: Path, task: str) -> None:
    files = {file.name: {"bytes": file.stat().st_size} for file in folder.glob("*.parquet")}
    manifest = {"format_version": 1, "stage": "dataset", "key": "synthetic", "recipe": {"seed": 0}}
    (folder / "manifest.json").write_text(json.dumps(manifest | {"task": task, "files": files}))


def time_training(folder: Path, stream_above: int) -> tuple[float, float]:
    """Return the CPU seconds of the whole command, and the rows a second of its epoch with the validation."""
    import torch

    from recmodels.__main__ import main as train

    # Adam imports much of torch when it is first built.
    torch.optim.Adam([torch.zeros(1)])
    moments = {}

    def note_the_time(record: logging.LogRecord) -> bool:
        moments[record.msg.split()[0]] = time.process_time()
        return True

    logging.getLogger("recmill").addFilter(note_the_time)
    settings = [f"--set={name}={value}" for name, value in (SMALL_MF | {"stream_above": stream_above}).items()]
    with tempfile.TemporaryDirectory() as out:
        started = time.process_time()
        if train([str(folder), "--model=mf", f"--out={out}/model", "--device=cpu", *settings]):
            sys.exit(1)
        n_rows = json.loads(Path(out, "model/model.json").read_text())["features"]["n_train"]
    return time.process_time() - started, n_rows / (moments["epoch"] - moments["training"])


def time_batches(folder: Path, stream_above: int) -> tuple[float, float]:
    """Return the CPU seconds of opening the batches and of one epoch together, and the rows a second of that epoch."""
    from recmodels.data.batches import Batches

    started = time.process_time()
    batches = Batches(folder, "train", 4096, shuffle=True, seed=0, stream_above=stream_above)
    opened = time.process_time()
    n_rows = sum(len(batch["row_id"]) for batch in batches)
    return time.process_time() - started, n_rows / (time.process_time() - opened)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[5, 20, 80])
    parser.add_argument("--load-up-to", type=int, default=20, help="larger datasets are only streamed")
    parser.add_argument("--work", nargs="+", choices=["train", "batches", "histories"], default=["train", "batches"])
    arguments = parser.parse_args()
    for millions in arguments.millions:
        with tempfile.TemporaryDirectory() as name:
            write_dataset(Path(name), millions * 1_000_000)
            limits = {"loaded": 10**15} if millions <= arguments.load_up_to else {}
            for work in arguments.work:
                write_manifest(Path(name), "next-item" if work == "histories" else "ratings")
                function = time_training if work == "train" else time_batches
                for label, limit in (limits | {"streamed": 0}).items():
                    call = f"{function.__name__}(Path({name!r}), {limit})"
                    cost = cost_of(sys.executable, "-c", f"from benchmarks.stream_memory import *; print(*{call})")
                    seconds, rate = map(float, cost.output.splitlines()[-1].split())
                    print(
                        f"{millions:4} million rows  {work:9} {label:8} {cost.peak_mb:6,.0f} MB {seconds:6.1f} s in all"
                        f" {rate / 1e6:5.1f} million rows a second in an epoch",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
