"""A first `recmill prepare` of a small synthetic log under Prefect, beside the same command of an earlier release.

Each run has a new data directory, and so a new Prefect database. The floor is a process that only imports Prefect's
server and builds its application, which every run has to wait for.

mkdir RELEASE && git archive c00dbcf | tar -x -C RELEASE && python -m compileall -q RELEASE
python -m benchmarks.first_prepare RELEASE
"""

import argparse
import os
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.measure import cost_of, medians
from flows.runtime.prefect_settings import NO_TELEMETRY

USERS, ITEMS, ROWS_PER_USER = 200, 100, 10
FLOOR = """
import gc, os
gc.disable()
from prefect.server.api.server import create_app
create_app(ephemeral=True)
os._exit(0)
"""


def write_log(folder: Path) -> None:
    """Write a synthetic interactions.csv."""
    draw = random.Random(0)
    rows = [(user, item) for user in range(USERS) for item in draw.sample(range(ITEMS), ROWS_PER_USER)]
    folder.mkdir()
    pl.DataFrame(rows, schema=["user_id", "item_id"], orient="row").write_csv(folder / "interactions.csv")


def first_prepare(name: str, code: Path, source: Path) -> float:
    """Time the command of the source tree `code`, and print what it made and what Prefect recorded."""
    with tempfile.TemporaryDirectory() as data_dir:
        before = os.times()
        arguments = ("prepare", "custom", "--source", source, "--offline", "--data-dir", data_dir)
        # The server's process has to import the same tree.
        os.environ["PYTHONPATH"] = str(code)
        cost = cost_of(sys.executable, "-m", "flows.cli.app", *arguments, cwd=code)
        after = os.times()
        table = pl.read_parquet(Path(cost.output.strip(), "interactions.parquet"))
        with closing(sqlite3.connect(Path(data_dir, "prefect/prefect.db"))) as database:
            flows, tasks = (
                database.execute(f"SELECT count(*) FROM {runs} WHERE state_type = 'COMPLETED'").fetchone()[0]
                for runs in ("flow_run", "task_run")
            )
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{name:8}{cost}, {cpu:.1f} s of CPU; {len(table):,} rows; completed: {flows} flow and {tasks} tasks")
    return cost.seconds


def floor(home: Path) -> float:
    """Time the part of the server's start that no setting of Prefect's avoids."""
    return cost_of("env", f"PREFECT_HOME={home}", sys.executable, "-c", FLOOR).seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the source tree of the earlier release")
    trees = {"release": parser.parse_args().release.resolve(), "recmill": Path(__file__).parents[1]}
    os.environ.update(NO_TELEMETRY)
    for variable in ("PREFECT_HOME", "PREFECT_API_URL"):
        os.environ.pop(variable, None)
    with tempfile.TemporaryDirectory() as folder:
        write_log(source := Path(folder, "log"))
        runs = {name: partial(first_prepare, name, code, source) for name, code in trees.items()}
        seconds = medians({**runs, "floor": partial(floor, Path(folder))})
    print(", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()))
    print(f"{seconds['release'] / seconds['recmill']:.1f} times as fast as the release")
    print(f"The floor is {seconds['floor'] / seconds['recmill']:.0%} of the time")


if __name__ == "__main__":
    main()
