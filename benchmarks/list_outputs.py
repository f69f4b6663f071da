"""The time and peak memory of writing synthetic lists to each kind of output, at two sizes.

python -m benchmarks.list_outputs [postgresql://USER@HOST/DATABASE]

In that database, it replaces the rows of the table benchmark_lists.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import cost_of

TOP, ITEMS, ROWS_PER_GROUP = 10, 50_000, 1 << 16
WRITE = """
import sys, time
from pathlib import Path
from flows.outputs.lists import list_output
origin = {"model": "ials", "model_key": "0123456789abcdef0123", "written_at": "2026-01-02T03:04:05Z"}
list_output(sys.argv[2], sys.argv[3] or None).write(Path(sys.argv[1]), origin)
print(time.process_time())
"""


def write_lists(file: Path, n_users: int) -> None:
    random, rows = np.random.default_rng(0), np.arange(n_users * TOP)
    items = random.integers(ITEMS, size=len(rows))
    columns = {
        "user_id": pa.array(rows // TOP).cast(pa.string()),
        "rank": (rows % TOP + 1).astype(np.int32),
        "item_id": pa.array(items).cast(pa.string()),
        "title": pa.array([f"A made-up title, number {item}" for item in range(ITEMS)]).take(items),
        "score": random.random(len(rows), np.float32),
    }
    pq.write_table(pa.table(columns), file, row_group_size=ROWS_PER_GROUP, compression="zstd")


def main() -> None:
    for n_users in (50_000, 200_000):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_lists(folder / "stored.parquet", n_users)
            outputs = [(folder / f"top.{suffix}", "") for suffix in ("parquet", "csv", "jsonl", "db")]
            for out, table in [*outputs, *((url, "benchmark_lists") for url in sys.argv[1:])]:
                cost = cost_of(sys.executable, "-c", WRITE, folder / "stored.parquet", out, table)
                label = "postgresql" if table else Path(out).name
                print(f"{n_users * TOP:9,} rows  {label:12} {cost} {float(cost.output):5.1f} s of CPU")


if __name__ == "__main__":
    main()
