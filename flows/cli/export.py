"""recmill export"""

from typing import Annotated

import typer

from flows.api import dataset as api
from flows.cli import options


def export(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE|DATASET_FOLDER|MODEL", help="A recipe or a dataset; for vectors, a model.")
    ],
    format_name: Annotated[
        str, typer.Option("--format", metavar="|".join([*api.EXPORT_FORMATS, api.VECTORS]), help="What to write.")
    ],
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
    trust_code: options.TrustCode = False,
) -> None:
    """Write a dataset for another framework, or a model's user and item vectors, and print the folder.

    Example: recmill export ml-1m-gmcf --format recbole

    Example: recmill export shop:ials --format vectors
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
            trust_code=trust_code,
        )
    )
