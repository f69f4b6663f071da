"""Results, on standard output."""

import json
from dataclasses import asdict

from flows.benchmark.cells import Benchmarked
from flows.dry_run import foresee
from flows.markup import Rows, terminal_text
from flows.request import Request
from flows.result import Prepared, Trained, metric_tables


def print_json(result: Prepared | Trained | Benchmarked) -> None:
    print(json.dumps(asdict(result), default=str))


def print_trained(result: Trained, model: str) -> None:
    if json.loads((result.dataset / "manifest.json").read_bytes())["synthetic"]:
        print("On synthetic data")
    for rows in metric_tables(result, model):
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
    # In a narrow terminal or a log, a line that wraps is better than a figure that is cut short.
    Console(width=200).print(table)
