"""recmill init"""

from typing import Annotated

import typer

from flows.api import recipes as api
from flows.cli import options
from pipeline.config.recipe_file import STARTER_RECIPE_FILE


def init(
    folder: Annotated[
        str,
        typer.Argument(metavar="DIR", help="Your own tables: a folder, zip or file, a database, or an s3:// address."),
    ],
    out: Annotated[
        str | None, typer.Option("--out", metavar="FILE", help=f"Where to write. Default: DIR/{STARTER_RECIPE_FILE}.")
    ] = None,
    assignments: options.Assignments = None,
    data_dir: options.DataDir = None,
) -> None:
    """Show what is understood of your own tables, write a commented recipe for them, and print its path.

    Example: recmill init shop --set task=ranking --set columns.user_id=buyer
    """
    print(api.init(folder, out=out, settings=options.parse_assignments(assignments), data_dir=data_dir))
