"""recmill export"""

from typing import Annotated

import typer

from flows.api import dataset as api
from flows.cli import options


def export(
    recipe: options.RecipeOrDataset,
    format_name: Annotated[str, typer.Option("--format", metavar="|".join(api.EXPORT_FORMATS), help="The framework.")],
    out: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="A new or empty folder. Default: ./RECIPE-FORMAT.")
    ] = None,
    source: options.Source = None,
    imdb: options.Imdb = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    no_prefect: options.NoPrefect = False,
    offline: options.Offline = False,
) -> None:
    """Write a dataset, with its splits, negatives and vectors, for another framework, and print the folder.

    Example: recmill export ml-1m-gmcf --format recbole
    """
    settings = options.parse_assignments(assignments, offline)
    print(
        api.export(
            recipe,
            format=format_name,
            out=out,
            source=source,
            imdb=imdb,
            settings=settings,
            data_dir=data_dir,
            device=device,
            prefect=not no_prefect,
        )
    )
