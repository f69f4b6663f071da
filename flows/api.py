"""The public Python surface, which `import recmill` offers. Stages run in the calling process."""

from collections.abc import Mapping
from typing import Any

from flows.prepare import run
from flows.request import StrPath, make_request
from flows.result import Prepared, StageResult, Trained
from pipeline.errors import RecmillError

__all__ = ["Prepared", "RecmillError", "StageResult", "Trained", "prepare", "train"]


def prepare(
    recipe: StrPath,
    *,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
) -> Prepared:
    """Build the dataset of a built-in recipe or a TOML file, or find it in the store.

    `settings` overrides the recipe by dotted key, as in {"filter.min_positives": 5}.
    Raises RecmillError for a mistake that the caller can mend.
    """
    result = run(make_request(recipe, None, source, imdb, settings or {}, data_dir, device), with_prefect=False)
    assert isinstance(result, Prepared)
    return result


def train(
    recipe: StrPath,
    *,
    model: str,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
) -> Trained:
    """Train a model on a recipe, preparing whatever is missing, or on a dataset folder."""
    result = run(make_request(recipe, model, source, imdb, settings or {}, data_dir, device), with_prefect=False)
    assert isinstance(result, Trained)
    return result
