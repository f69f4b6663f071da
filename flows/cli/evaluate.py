"""recmill evaluate"""

from typing import Annotated

import typer

from flows.api import building
from flows.cli import options
from flows.cli.output import print_json, print_metrics


def evaluate(
    reference: options.ModelReference,
    dataset: Annotated[
        str | None,
        typer.Option(
            "--dataset",
            metavar="DATASET",
            help="The dataset to measure on, by name, key or folder. Default: the model's own.",
        ),
    ] = None,
    assignments: options.Assignments = None,
    trust_code: options.TrustCode = False,
    data_dir: options.DataDir = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
    no_prefect: options.NoPrefect = False,
) -> None:
    """Measure a stored model on held-out rows, and print its metrics beside popularity's.

    Example: recmill evaluate ml-1m-gmcf:hybrid --set train.catalogue_users=5000
    """
    settings = options.parse_assignments(assignments)
    result = building.evaluate(
        reference,
        dataset=dataset,
        settings=settings,
        trust_code=trust_code,
        data_dir=data_dir,
        device=device,
        prefect=not no_prefect,
    )
    if as_json:
        print_json(result)
    else:
        print_metrics(result, result.model)
