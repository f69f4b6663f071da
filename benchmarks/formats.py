"""Time the read stage on the same synthetic ratings in each format.

python -m benchmarks.formats [--rows 200000]
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from pipeline.config.recipe_file import load_recipe
from pipeline.stages.plan import dataset_stages
from pipeline.store.store import Store

WRITERS = {
    ".parquet": pl.DataFrame.write_parquet,
    ".feather": pl.DataFrame.write_ipc,
    ".csv": pl.DataFrame.write_csv,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".json": pl.DataFrame.write_json,
    ".xlsx": pl.DataFrame.write_excel,
}


def cpu_seconds(rows: pl.DataFrame, suffix: str) -> float:
    """Save the rows in a format, and return the CPU seconds of reading them."""
    with tempfile.TemporaryDirectory() as name:
        WRITERS[suffix](rows, file := Path(name, f"interactions{suffix}"))
        stage = dataset_stages(load_recipe("custom", {"source.path": file}), Path(name))[0]
        start = time.process_time()
        Store(Path(name, "store")).ensure(stage, {})
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    n_rows = parser.parse_args().rows
    logging.disable(logging.WARNING)

    random = np.random.default_rng(0)
    ranges = {"user_id": (0, 50_000), "item_id": (0, 10_000), "rating": (1, 6), "timestamp": (15 * 10**8, 17 * 10**8)}
    rows = pl.DataFrame({name: random.integers(low, high, n_rows) for name, (low, high) in ranges.items()})
    # The first reading imports the readers.
    cpu_seconds(rows.head(10), ".xlsx")
    for suffix in WRITERS:
        print(f"{suffix:9} {cpu_seconds(rows, suffix):5.2f} CPU seconds for {n_rows:,} rows")


if __name__ == "__main__":
    main()
