"""Results, on standard output."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flows.benchmark.cells import Benchmarked
from flows.dry_run import foresee
from flows.markup import Rows, terminal_text
from flows.request import Request
from flows.result import Prepared, Trained, metric_tables
from pipeline.errors import RecmillError
from pipeline.store.atomic import atomic_replace


def print_json(result: Prepared | Trained | Benchmarked) -> None:
    print(json.dumps(asdict(result), default=str))


def print_trained(result: Trained, model: str) -> None:
    if json.loads((result.dataset / "manifest.json").read_bytes())["synthetic"]:
        print("On synthetic data")
    for rows in metric_tables(vars(result), model):
        print_rows(rows)
    print(f"Model:   {result.path}\nDataset: {result.dataset}")


def print_dry_run(request: Request, as_json: bool) -> None:
    foreseen = foresee(request)
    if as_json:
        print(json.dumps(asdict(foreseen), default=str))
        return
    print_rows([["stage", "status", "why"], *([s.name, s.status, "; ".join(s.causes)] for s in foreseen.stages)])
    if foreseen.due:
        print(f"A run would first ask whether these have changed: {', '.join(foreseen.due)}")


def print_records(records: Sequence[Mapping[str, Any]]) -> None:
    """Without the columns that are empty throughout."""
    if not records:
        print("There are none.")
        return
    names = [name for name in records[0] if any(record[name] is not None for record in records)]

    def text(value: Any) -> str:
        return f"{value:.4f}" if isinstance(value, float) else "" if value is None else str(value)

    print_rows([names, *([text(record[name]) for name in names] for record in records)])


@contextmanager
def new_folder(out: str) -> Iterator[tuple[Path, Path]]:
    """A draft, and the folder that it becomes if all goes well."""
    folder = Path(out).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RecmillError(f"{folder} exists and is not an empty folder.\nChoose another --out.")
    with atomic_replace(folder) as draft:
        draft.mkdir()
        yield draft, folder


def size_text(size: int) -> str:
    from rich.filesize import decimal

    return decimal(size)


def print_rows(rows: Rows) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    header, *body = ([Text(terminal_text(cell)) for cell in row] for row in rows)
    table = Table(*(Column(name, overflow="fold") for name in header), box=SIMPLE_HEAD)
    for row in body:
        table.add_row(*row)
    # No cell is ever cut short: on a terminal it wraps, and a log gets long lines.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as shown:
        console.print(table)
    print(*(line.rstrip() for line in shown.get().splitlines()[1:]), sep="\n")
