"""recmill prepare"""

from typing import Annotated

import typer

from flows.api import building
from flows.cli import options
from flows.cli.output import print_dry_run, print_json


def prepare(
    recipes: Annotated[list[str], typer.Argument(metavar="RECIPE...", help="Built-in recipes' names, or TOML files.")],
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
    dask: options.Dask = None,
    dry_run: options.DryRun = False,
) -> None:
    """Build a recipe's dataset, or find it in the store, and print its folder.

    Example: recmill prepare ml-1m-gmcf --set seed=1
    """
    settings = options.parse_assignments(assignments, offline)
    if dry_run:
        for recipe in recipes:
            print_dry_run(
                building.dry_run(recipe, source=source, imdb=imdb, settings=settings, data_dir=data_dir, device=device),
                as_json,
            )
        return
    for result in building.prepare_all(
        recipes,
        source=source,
        imdb=imdb,
        settings=settings,
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
        dask=dask,
    ):
        if as_json:
            print_json(result)
        else:
            print(result.path)
