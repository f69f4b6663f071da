"""recmill probe and tune-vectors"""

from typing import Annotated

import typer

from flows.api import vectors as api
from flows.cli import options
from flows.cli.output import print_json, print_rows, print_whether_synthetic
from flows.report.probe import probe_note, probe_table


def probe(
    recipe: options.RecipeOrDataset,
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
    """Compare a dataset's item vectors on cold items, and say which are worth their cost.

    Example: recmill probe ml-latest-small --set text.enabled=true
    """
    settings = options.parse_assignments(assignments, offline)
    result = api.probe(
        recipe,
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
    print_whether_synthetic(result.dataset)
    print(probe_note(result))
    print_rows(probe_table(result))
    print(result.verdict)


def tune_vectors(
    recipe: options.RecipeOrDataset,
    out: Annotated[
        str | None, typer.Option("--out", metavar="FILE", help="Copy the vectors to this Parquet file.")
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
    """Write a vector for every item, cold ones too, that is tuned to what users choose, and print the file's path.

    Example: recmill tune-vectors ml-latest-small --set text.enabled=true --out tuned.parquet
    """
    settings = options.parse_assignments(assignments, offline)
    result = api.tune_vectors(
        recipe,
        out=out,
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
    else:
        print(result.path)
