"""recmill benchmark"""

from pathlib import Path
from typing import Annotated

import typer

from flows.benchmark.cells import MARKDOWN, benchmarking
from flows.benchmark.definition import load_benchmark, ready_made
from flows.cli import options
from flows.cli.output import print_json
from flows.request import make_request
from flows.run import carry_out


def benchmark(
    name: Annotated[str, typer.Argument(metavar="BENCHMARK", help=f"A TOML file, or {', '.join(ready_made())}.")],
    recipes: Annotated[
        list[str] | None, typer.Option("--recipe", metavar="RECIPE", help="In place of its own. May be repeated.")
    ] = None,
    rows: Annotated[
        list[str] | None, typer.Option("--row", metavar="LABEL|MODEL", help="Only these rows. May be repeated.")
    ] = None,
    seeds: Annotated[
        list[int] | None, typer.Option("--seed", metavar="N", help="In place of its own. May be repeated.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option("--folds", metavar="K", help="Cross-validate, or with 0 use the recipe's split.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option("--trials", metavar="N", help="Tune every cell with this many trials.")
    ] = None,
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
    dask: options.Dask = None,
) -> None:
    """Compare models over datasets and seeds or folds. Run it again to carry on where it stopped.

    Example: recmill benchmark gmcf-table-2 --recipe ml-100k --seed 0 --seed 1
    """
    changes = {"recipes": recipes or None, "seeds": seeds or None, "folds": folds, "trials": trials}
    settings = options.parse_assignments(assignments, offline)
    shared = make_request(Path(name).stem, None, source, imdb, settings, data_dir, device)
    given = {key: value for key, value in changes.items() if value is not None}
    work = benchmarking(load_benchmark(name, given, rows or []), shared)
    result = carry_out(work, shared.data_dir, not no_prefect, dask)
    if as_json:
        print_json(result)
    else:
        print(f"{(result.path / MARKDOWN).read_text(encoding='utf-8')}\nMarkdown, CSV and LaTeX: {result.path}")
