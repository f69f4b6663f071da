"""Time the read stage on made-up CSV files with many columns.

python -m benchmarks.wide_tables [--columns 2000] [--rows 50]
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import polars as pl

from pipeline.config.recipe_file import load_recipe
from pipeline.stages.plan import dataset_stages
from pipeline.store.store import Store


def read(tables: dict[str, pl.DataFrame]) -> tuple[float, float]:
    """Save the tables as CSV, and return the wall-clock and CPU seconds of reading them."""
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "source")
        source.mkdir()
        for table, rows in tables.items():
            rows.write_csv(source / f"{table}.csv")
        stage = dataset_stages(load_recipe("custom", {"source.path": source}), Path(name))[0]
        wall, cpu = time.perf_counter(), time.process_time()
        Store(Path(name, "store")).ensure(stage, {})
        return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=50)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)

    rows, columns = range(arguments.rows), range(arguments.columns)
    pairs = pl.DataFrame({"user_id": rows, "item_id": rows})
    words = pl.DataFrame({f"column_{c}": [f"word{(r + c) % 7}" for r in rows] for c in columns})
    numbers = pl.DataFrame({f"column_{c}": [(r + c) % 97 / 8 for r in rows] for c in columns})
    cases = {
        "unused columns beside ratings": {"interactions": pairs.with_columns(rating=4).hstack(numbers)},
        "unused columns, without ratings": {"interactions": pairs.hstack(words)},
        "items' categories": {"interactions": pairs, "items": pairs.select("item_id").hstack(words)},
        "items' numbers": {"interactions": pairs, "items": pairs.select("item_id").hstack(numbers)},
    }
    # The first run imports the reader.
    read({"interactions": pairs})
    for name, tables in cases.items():
        wall, cpu = read(tables)
        print(f"{name}: {wall:.1f} s, {cpu:.1f} s of CPU")


if __name__ == "__main__":
    main()
