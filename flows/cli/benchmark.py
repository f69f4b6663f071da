"""recmill benchmark"""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from flows.api import building
from flows.cli import options
from flows.cli.output import print_json, print_rows
from flows.jobs.benchmark.definition import built_in_benchmarks
from flows.jobs.benchmark.job import JSON, MARKDOWN
from flows.report.markup import escape_control_characters
from recmodels.data.model_folder import read_json


def benchmark(
    name: Annotated[
        str, typer.Argument(metavar="BENCHMARK", help=f"A TOML file, or {', '.join(built_in_benchmarks())}.")
    ],
    recipes: Annotated[
        list[str] | None,
        typer.Option(
            "--recipe", metavar="RECIPE", help="Use this recipe in place of the benchmark's. May be repeated."
        ),
    ] = None,
    rows: Annotated[
        list[str] | None, typer.Option("--row", metavar="LABEL|MODEL", help="Run only this row. May be repeated.")
    ] = None,
    models: Annotated[
        list[str] | None, typer.Option("--model", metavar="NAME", help="Add a row for this model. May be repeated.")
    ] = None,
    seeds: Annotated[
        list[int] | None,
        typer.Option("--seed", metavar="N", help="Use this seed in place of the benchmark's. May be repeated."),
    ] = None,
    folds: Annotated[
        int | None, typer.Option("--folds", metavar="K", help="Cross-validate, or with 0 use the recipe's split.")
    ] = None,
    trials: Annotated[
        int | None, typer.Option("--trials", metavar="N", help="Tune every cell with this many trials.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option("--metric", metavar="NAME", help="The validation metric that tuning follows.")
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
    """Compare models over datasets and seeds or folds. Run it again to resume where it stopped.

    Example: recmill benchmark gmcf-table-2 --recipe ml-100k --seed 0 --seed 1
    """
    settings = options.parse_assignments(assignments, offline)
    result = building.benchmark(
        name,
        recipes=recipes or (),
        rows=rows or (),
        models=models or (),
        seeds=seeds or (),
        folds=folds,
        trials=trials,
        metric=metric,
        source=source,
        imdb=imdb,
        settings=settings,
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
        dask=dask,
    )
    if as_json:
        print_json(result)
        return
    if sys.stdout.isatty():
        _print_aligned_tables(read_json(result.path / JSON))
    else:
        print((result.path / MARKDOWN).read_text(encoding="utf-8"))
    print(f"Markdown, CSV and LaTeX: {result.path}")


def _print_aligned_tables(results: Mapping[str, Any]) -> None:
    from flows.jobs.benchmark.tables import printed_tables, read_tables

    for table in read_tables(results):
        print(escape_control_characters(f"{results['title']}: {table.heading}"), end="\n\n")
        for printed in printed_tables(table, results["trials"]):
            print(escape_control_characters(printed.caption))
            print_rows(printed.rows)
