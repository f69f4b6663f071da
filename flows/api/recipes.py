"""Listing the built-in recipes and models, and starting a recipe for one's own tables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flows.runtime.errors import public
from flows.runtime.request import RAW, STORE, StrPath, data_directory
from flows.runtime.table_argument import Source, source_on_disk
from pipeline.config.recipe_file import STARTER_RECIPE_FILE, built_in_recipes, load_recipe, recipe_description
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import CUSTOM
from pipeline.store.hashing import HASHES, FileHashes
from recmodels.registry import MODELS, installed_models

_READING_SECTIONS = ("task", "source", "columns", "events")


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
def init(
    folder: Source,
    *,
    out: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
) -> Path:
    """Write a commented recipe for your own tables, log what was understood of them, and return its path.

    Args:
        folder: The tables, as anything that `prepare` takes for its source. A recipe cannot name tables in memory, so
            give those again when you run it.
        out: The file to write, which must not exist. The default is recipe.toml beside the tables, or else in the
            working directory.
        settings: The task, and any source.*, columns.* and events.* settings. Without a task, a log without ratings
            gets `ranking`.
        data_dir: Where the copy of a database's tables or of a download is kept, as in `prepare`.

    Example:
        >>> recmill.init("shop", out="mine.toml").name
        'mine.toml'
    """
    from pipeline.sources.readers.custom.starter_recipe import starter_recipe
    from pipeline.sources.readers.custom.survey import describe, survey
    from pipeline.sources.snapshots.local_tables import local_tables

    directory = data_directory(data_dir)
    with source_on_disk(folder, settings, directory) as (path, settings_with_files):
        recipe = load_recipe(CUSTOM, {**(settings_with_files or {}), "source.path": path})
        for key in settings or {}:
            if key.partition(".")[0] not in _READING_SECTIONS or key in ("source.name", "source.path"):
                raise RecmillError(f"{key} does not change how the tables are read.\nSet it in the recipe afterwards.")
        source = recipe.source.path if isinstance(folder, str | os.PathLike) else None
        target = Path(out).expanduser() if out else _folder_beside(source, folder) / STARTER_RECIPE_FILE
        if target.exists():
            raise RecmillError(f"{target} is already there.\nMove it away, or name another file with --out.")
        if isinstance(source, Path):
            source = os.path.relpath(source.resolve(), target.parent.resolve())
        with local_tables(recipe, directory / RAW, FileHashes(directory / STORE / HASHES)) as files:
            found = survey(files, recipe)
            log.info("%s", describe(found))
            text = starter_recipe(found, source)
    with target.open("x", encoding="utf-8") as stream:
        stream.write(text)
    if found.missing:
        log.warning("Fill in %s before you prepare it.", " and ".join(found.missing))
    return target


def _folder_beside(source: str | Path | None, given: Source) -> Path:
    """Return the folder for a source's recipe. It is relative if the source was `given` by a relative path."""
    if not isinstance(source, Path):
        return Path()
    source = source if "://" in str(given) else Path(given).expanduser()
    return source if source.is_dir() else source.parent
