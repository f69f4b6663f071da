"""recmill audit"""

from typing import Annotated

import typer

from flows.api import dataset as api
from flows.cli import options
from flows.cli.output import print_json
from pipeline.progress import log

AUDIT_FAILED = 1


def audit(
    dataset: Annotated[
        str, typer.Argument(metavar="RECIPE|KEY|FOLDER", help="A recipe's latest dataset, its key, or its folder.")
    ],
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Check a finished dataset for leakage and damage. Exits with status 1 if it finds any.

    Example: recmill audit demo --set audit.max_cold_items=0.05
    """
    result = api.audit(dataset, settings=options.parse_assignments(assignments), data_dir=data_dir)
    if as_json:
        print_json(result)
    else:
        for name, problems in result["checks"].items():
            print(f"{'FAILED' if problems else 'ok':8}{name}", *(f"{'':10}{line}" for line in problems), sep="\n")
        print("", *(f"{name:22}{round(value, 4):,}" for name, value in result["figures"].items()), sep="\n")
    for warning in result["warnings"]:
        log.warning("%s", warning)
    if not result["passed"]:
        raise typer.Exit(AUDIT_FAILED)
