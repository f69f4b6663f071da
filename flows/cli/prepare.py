"""recmill prepare"""

from typing import Annotated

import typer

from flows.cli import options
from flows.cli.output import print_json
from flows.request import make_request
from flows.run import run


def prepare(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A built-in recipe's name or a TOML file.")],
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
) -> None:
    """Build a recipe's dataset, or find it in the store, and print its folder.

    Example: recmill prepare ml-1m-gmcf --set seed=1
    """
    request = make_request(recipe, None, source, imdb, options.parse_assignments(assignments), data_dir, device)
    result = run(request, with_prefect=not no_prefect)
    if as_json:
        print_json(result)
    else:
        print(result.path)
