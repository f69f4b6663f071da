"""Results, on standard output."""

import json
from dataclasses import asdict

from flows.result import Prepared, Trained, metric_rows


def print_json(result: Prepared | Trained) -> None:
    print(json.dumps(asdict(result), default=str))


def print_trained(result: Trained, model: str) -> None:
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Table

    synthetic = json.loads((result.dataset / "manifest.json").read_bytes())["synthetic"]
    header, *rows = metric_rows(result, model)
    table = Table(*header, box=SIMPLE_HEAD, title="On synthetic data" if synthetic else None)
    for row in rows:
        table.add_row(*row)
    Console().print(table)
    print(f"Model:   {result.path}\nDataset: {result.dataset}")
