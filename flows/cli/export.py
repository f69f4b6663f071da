"""recmill export"""

from pathlib import Path
from typing import Annotated

import typer

from flows.cli import options
from flows.cli.output import new_folder
from flows.prepare import run
from flows.reference import find, is_recipe
from flows.request import make_request
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET

FORMATS = ("recbole", "lenskit")


def export(
    recipe: options.RecipeOrDataset,
    format_name: Annotated[str, typer.Option("--format", metavar="|".join(FORMATS), help="The framework.")],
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
    from pipeline.export import lenskit, recbole

    if not (exporter := {"recbole": recbole, "lenskit": lenskit}.get(format_name.lower())):
        raise RecmillError(f'Unknown format "{format_name}".\nChoose {" or ".join(FORMATS)}.')
    settings = options.parse_assignments(assignments, offline)
    request = make_request(recipe, None, source, imdb, settings, data_dir, device)
    with new_folder(out or f"{Path(recipe).stem}-{format_name.lower()}") as (draft, folder):
        if is_recipe(recipe) or source or imdb or assignments:
            recipe = str(run(request, with_prefect=not no_prefect).path)
        exporter.write(find(recipe, request.data_dir, DATASET), draft)
    log.info("To try it, run its run.py in an environment that has %s.", format_name.lower())
    print(folder)
