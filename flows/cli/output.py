"""Printing results on standard output."""

import json
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flows.report.markup import Rows, escape_control_characters
from flows.report.summary import GATE_NOTE, gate_table, metric_tables
from flows.runtime.dry_run import DryRun
from flows.runtime.results import Evaluated, NotPromotedError, Trained
from pipeline.config.schema import USER_ID, USERS
from pipeline.progress import log
from pipeline.store.artifact import MANIFEST
from recmodels.data.model_folder import read_description, read_json


def print_json(result: Any) -> None:
    """Print a dataclass or a dict as one line of JSON."""
    print(json.dumps(result if isinstance(result, dict) else asdict(result), default=str))


def print_whether_synthetic(dataset: Path) -> None:
    """Head the figures of a synthetic dataset with a line that says so."""
    if read_json(dataset / MANIFEST)["synthetic"]:
        print("On synthetic data")


def print_metrics(result: Trained | Evaluated, model_folder: Path) -> None:
    """Print a model's metrics beside popularity's, and its folders. Only an evaluation gets every metric of lists."""
    print_whether_synthetic(result.dataset)
    name = read_description(model_folder)["model"]
    for rows, note in metric_tables(vars(result), name, brief=isinstance(result, Trained)):
        print(note)
        print_rows(rows)
    if isinstance(result, Trained) and result.promotion and result.promotion.comparisons:
        print(GATE_NOTE)
        print_rows(gate_table(result.promotion))
    print(f"Model:   {model_folder}\nDataset: {result.dataset}")


def print_trained(train: Callable[[], Trained], as_json: bool) -> Trained:
    """Train a model, print the result and return it. A rejected one is printed too, and then ends the command."""

    def show(result: Trained) -> None:
        if as_json:
            print_json(result)
        else:
            print_metrics(result, result.path)

    try:
        result = train()
    except NotPromotedError as error:
        show(error.result)
        raise
    show(result)
    return result


def suggest_next_commands(result: Trained, data_dir: str | None) -> None:
    """Say how to get a first list and a report from a new model. It goes to the log, since it is not a result."""
    import pyarrow.parquet as pq

    has_name = result.promotion is not None and result.promotion.status in ("promoted", "unchanged")
    model = [result.promotion.name if result.promotion and has_name else result.path.name]
    model += ["--data-dir", data_dir] if data_dir else []
    trust = ["--trust-code"] if ":" in read_description(result.path)["model"] else []
    with pq.ParquetFile(result.dataset / USERS.table.file) as users:
        user = next(users.iter_batches(1, columns=[USER_ID]))[USER_ID][0].as_py()
    sys.stdout.flush()
    log.info("Next, try: %s", shlex.join(["recmill", "recommend", *model, *trust, f"--user={user}"]))
    log.info("       or: %s", shlex.join(["recmill", "report", *model]))


def print_dry_run(result: DryRun, as_json: bool) -> None:
    """Print what a run would build, and why."""
    if as_json:
        print_json(result)
        return
    stages = ([stage.name, stage.status, "; ".join(stage.causes)] for stage in result.stages)
    print_rows([["stage", "status", "why"], *stages])
    if result.due:
        print(f"A run would first ask whether these have changed: {', '.join(result.due)}")


def print_records(records: Sequence[Mapping[str, Any]]) -> None:
    """Print dicts as a table, without the columns that are empty throughout."""
    if not records:
        print("There are none.")
        return
    names = [name for name in records[0] if any(record[name] is not None for record in records)]

    def text(value: Any) -> str:
        return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)

    print_rows([names, *([text(record[name]) for name in names] for record in records)])


def format_size(size: int) -> str:
    """Write a number of bytes in a readable unit."""
    from rich.filesize import decimal

    return decimal(size)


def print_rows(rows: Rows) -> None:
    """Print a table whose header is the first row."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    header, *body = ([Text(escape_control_characters(cell)) for cell in row] for row in rows)
    table = Table(*(Column(name, overflow="fold") for name in header), box=SIMPLE_HEAD)
    for row in body:
        table.add_row(*row)
    # No cell is ever cut short: on a terminal it wraps, and a log gets long lines.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as shown:
        console.print(table)
    print(*(line.rstrip() for line in shown.get().splitlines()[1:]), sep="\n")
