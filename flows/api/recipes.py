"""Listing the built-in recipes and models, and starting a recipe for one's own tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flows.runtime.errors import public
from flows.runtime.request import StrPath
from pipeline.config.recipe_file import STARTER_RECIPE_FILE, built_in_recipes, load_recipe, recipe_description
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import CUSTOM
from pipeline.sources.tables.discovery import find_files
from recmodels.registry import MODELS, installed_models


@public
def recipes() -> dict[str, str]:
    """Return the description of each built-in recipe, by its name.

    Example:
        >>> "demo" in recmill.recipes()
        True
    """
    return {name: recipe_description(name) for name in built_in_recipes()}


@public
def models() -> dict[str, str]:
    """Return the description of each built-in model and of each installed entry point, by its name.

    Example:
        >>> recmill.models()["fm"]
        'Factorization machine'
    """
    installed = {name: f"Installed: {path}" for name, path in installed_models().items()}
    return {name: model.summary for name, model in MODELS.items()} | installed


@public
def init(folder: StrPath, *, out: StrPath | None = None, settings: Mapping[str, Any] | None = None) -> Path:
    """Write a commented recipe for your own tables, log what was understood of them, and return its path.

    Args:
        folder: The folder or zip of the tables, or the file of interactions.
        out: The file to write, which must not exist. The default is recipe.toml in that folder.
        settings: The task, and any source.*, columns.* and events.* settings. Without a task, a log without ratings
            gets `ranking`.

    Example:
        >>> recmill.init("shop", out="mine.toml").name
        'mine.toml'
    """
    from pipeline.sources.readers.custom.starter_recipe import starter_recipe
    from pipeline.sources.readers.custom.survey import describe, survey

    recipe = load_recipe(CUSTOM, settings)
    for key in settings or {}:
        if key.partition(".")[0] not in ("task", "source", "columns", "events") or key in (
            "source.name",
            "source.path",
        ):
            raise RecmillError(f"{key} does not change how the tables are read.\nSet it in the recipe afterwards.")
    source = Path(folder).expanduser()
    files = find_files(source, CUSTOM, recipe.source.table_paths)
    target = Path(out).expanduser() if out else (source if source.is_dir() else source.parent) / STARTER_RECIPE_FILE
    if target.exists():
        raise RecmillError(f"{target} is already there.\nMove it away, or name another file with --out.")
    found = survey(files, recipe)
    log.info("%s", describe(found))
    text = starter_recipe(found, os.path.relpath(source.resolve(), target.parent.resolve()))
    with target.open("x", encoding="utf-8") as stream:
        stream.write(text)
    if found.missing:
        log.warning("Fill in %s before you prepare it.", " and ".join(found.missing))
    return target
