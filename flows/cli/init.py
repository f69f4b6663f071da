"""recmill init"""

import os
from pathlib import Path
from typing import Annotated

import typer

from flows.cli import options
from pipeline.config.recipe_file import STARTER_RECIPE_FILE, load_recipe
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import CUSTOM
from pipeline.sources.tables.discovery import find_files


def init(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The folder of your own tables.")],
    out: Annotated[
        str | None, typer.Option("--out", metavar="FILE", help=f"Where to write. Default: DIR/{STARTER_RECIPE_FILE}.")
    ] = None,
    assignments: options.Assignments = None,
) -> None:
    """Write a commented recipe for your own tables, and print its path.

    Example: recmill init shop --set columns.user_id=buyer --set source.encoding=cp1252
    """
    from pipeline.sources.readers.custom.starter_recipe import starter_recipe

    settings = options.parse_assignments(assignments)
    recipe = load_recipe(CUSTOM, settings)
    for key in settings:
        if not key.startswith(("source.", "columns.")) or key in ("source.name", "source.path"):
            raise RecmillError(f"{key} does not change how the tables are read.\nSet it in the recipe afterwards.")
    source = Path(folder).expanduser()
    files = find_files(source, CUSTOM)
    target = Path(out).expanduser() if out else (source if source.is_dir() else source.parent) / STARTER_RECIPE_FILE
    if target.exists():
        raise RecmillError(f"{target} is already there.\nMove it away, or name another file with --out.")
    text, to_fill_in = starter_recipe(files, recipe, os.path.relpath(source.resolve(), target.parent.resolve()))
    with target.open("x", encoding="utf-8") as stream:
        stream.write(text)
    if to_fill_in:
        log.warning("Fill in %s before you prepare it.", " and ".join(to_fill_in))
    print(target)
