"""recmill audit"""

import json
from pathlib import Path
from typing import Annotated

import typer

from flows.cli import options
from pipeline.config.recipe_file import parse_audit_bounds

AUDIT_FAILED = 1


def audit(
    dataset: Annotated[str, typer.Argument(metavar="DATASET_FOLDER", help="The folder that recmill prepare prints.")],
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
) -> None:
    """Check a finished dataset for leakage and damage. Exits with status 1 if it finds any.

    Example: recmill audit FOLDER --set audit.max_cold_items=0.05
    """
    from pipeline.stages.audit.builder import audit_folder

    bounds = parse_audit_bounds(options.parse_assignments(assignments))
    verdict = audit_folder(Path(dataset).expanduser().absolute(), bounds)
    if as_json:
        print(json.dumps(verdict))
    else:
        for name, faults in verdict["checks"].items():
            print(f"{'FAILED' if faults else 'ok':8}{name}", *(f"{'':10}{fault}" for fault in faults), sep="\n")
        print("", *(f"{name:22}{round(figure, 4):,}" for name, figure in verdict["figures"].items()), sep="\n")
    if not verdict["passed"]:
        raise typer.Exit(AUDIT_FAILED)
