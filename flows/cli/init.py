"""recmill init"""

from typing import Annotated

import typer

from flows.api import recipes as api
from flows.cli import options
from pipeline.config.recipe_file import STARTER_RECIPE_FILE


def init(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder of your own tables.")],
    out: Annotated[
        str | None, typer.Option("--out", metavar="FILE", help=f"Where to write. Default: DIR/{STARTER_RECIPE_FILE}.")
    ] = None,
    assignments: options.Assignments = None,
) -> None:
    """Write a commented recipe for your own tables, and print its path.

    Example: recmill init shop --set task=ranking --set columns.user_id=buyer
    """
    print(api.init(folder, out=out, settings=options.parse_assignments(assignments)))
