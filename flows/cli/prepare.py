"""recmill prepare"""

from typing import Annotated

import typer

from flows.cli import options
from flows.cli.output import print_dry_run, print_json
from flows.prepare import preparing
from flows.request import make_request
from flows.run import carry_out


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
    requests = [make_request(recipe, None, source, imdb, settings, data_dir, device) for recipe in recipes]
    if dry_run:
        for request in requests:
            print_dry_run(request, as_json)
        return
    for result in carry_out(preparing(requests), requests[0].data_dir, not no_prefect, dask):
        if as_json:
            print_json(result)
        else:
            print(result.path)
