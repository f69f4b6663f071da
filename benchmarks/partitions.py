"""The memory and the time of `prepare` on synthetic logs that are larger than memory, alone and on a Dask cluster.

From the repository's root:
    python -m benchmarks.partitions FOLDER --millions 25 200
    python -m benchmarks.partitions FOLDER --millions 50 --workers 1 2
The logs are written to FOLDER once, and take 9 bytes a row. Preparing needs about 100 more there while it runs.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from distributed import Client, LocalCluster

from benchmarks import generated
from benchmarks.measure import RECMILL, cost_of

ROWS_PER_FILE, ROWS_PER_USER, ITEMS = 500_000, 25, 200_000
SETTINGS = {"task": "ranking", "events.weights": "{view=1,cart=3,purchase=10}"}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], "1")


def write_log(folder: Path, rows: int) -> None:
    """Write a file for each day. A few users and items have most of the events, and any user may come on any day."""
    (folder / "interactions").mkdir(exist_ok=True)
    for day in range(rows // ROWS_PER_FILE):
        rng = np.random.default_rng(day)
        events = {
            "user_id": (rows // ROWS_PER_USER * rng.random(ROWS_PER_FILE) ** 2).astype(np.int64),
            "item_id": (ITEMS * rng.random(ROWS_PER_FILE) ** 3).astype(np.int64),
            "timestamp": 1_700_000_000 + 86_400 * day + np.sort(rng.integers(86_400, size=ROWS_PER_FILE)),
            "event": pl.Series(["view", "cart", "purchase"])[rng.choice(3, ROWS_PER_FILE, p=[0.9, 0.07, 0.03])],
        }
        pl.DataFrame(events).write_parquet(folder / "interactions" / f"part-{day:04}.parquet")


@contextmanager
def cluster_of(n_workers: int) -> Iterator[str]:
    """Yield the address of a cluster whose workers each have one thread, and one core to which they are held."""
    loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    with ExitStack() as stack:
        cluster = LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        address = stack.enter_context(cluster).scheduler_address
        command = [RECMILL.with_name("dask"), "worker", address, "--nthreads=1", "--memory-limit=0", "--no-nanny"]
        for core in sorted(os.sched_getaffinity(0))[:n_workers]:
            pinned = ["taskset", "--cpu-list", str(core), *command, *loopback]
            worker = subprocess.Popen(pinned, env=os.environ | ONE_THREAD, stderr=subprocess.DEVNULL)
            stack.enter_context(worker)
            stack.callback(worker.kill)
        with Client(address) as client:
            client.wait_for_workers(n_workers, timeout=120)
        yield address


def prepare(label: str, source: Path, options: list[str]) -> float:
    """Run the command in a new data directory, print its cost and the hash of its rows, and return its seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory(dir=source.parent) as data_dir:
        cost = cost_of(RECMILL, "prepare", "custom", "--source", source, "--data-dir", data_dir, "--json", *options)
        result = json.loads(cost.output)
        files = json.loads(Path(result["path"], "manifest.json").read_text())["files"]
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    stages = ", ".join(f"{stage['name']} {stage['seconds']:.1f}" for stage in result["stages"])
    digest = files["interactions.parquet"]["sha256"][:12]
    print(f"{label:30}{cost} {cpu:6.1f} s of CPU  {digest}  ({stages})", flush=True)
    return cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, nargs="+", default=[25, 200], help="the sizes of the logs")
    parser.add_argument(
        "--workers", type=int, nargs="+", help="sizes of clusters, whose own memory and CPU go uncounted"
    )
    parser.add_argument("--set", action="append", default=[], help="a further setting, such as split.kind=latest")
    arguments = parser.parse_args()
    settings = [f"--set={text}" for text in (*map("=".join, SETTINGS.items()), *arguments.set)]
    for millions in arguments.millions:
        write = partial(write_log, rows=millions * 10**6)
        source = generated.once(arguments.folder.absolute() / f"log-{millions}", write)
        if not arguments.workers:
            prepare(f"{millions} million rows", source, [*settings, "--no-prefect"])
            continue
        seconds = []
        for n_workers in arguments.workers:
            with cluster_of(n_workers) as address:
                label = f"{millions} million rows, {n_workers} workers"
                seconds.append(prepare(label, source, [*settings, "--dask", address]))
        print(f"The last cluster is {seconds[0] / seconds[-1]:.2f} times as fast as the first.")


if __name__ == "__main__":
    main()
