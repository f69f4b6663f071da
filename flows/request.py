"""What a command or a call of the Python API asks for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from pipeline.config.recipe_file import built_in_recipes, resolve_path_setting
from pipeline.errors import RecmillError

DEVICES = ("auto", "cpu", "cuda")

# The data directory's two folders.
RAW, STORE = "raw", "processed"

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    # A built-in name, a TOML file or, with a model, a dataset folder.
    recipe: str
    model: str | None
    overrides: Mapping[str, Any]
    data_dir: Path
    device: str
    is_scheduled: bool = False

    def from_anywhere(self) -> dict[str, Any]:
        """As JSON, with paths that hold in any working directory."""
        is_built_in = self.recipe in built_in_recipes()
        return {
            "recipe": self.recipe if is_built_in else str(Path(self.recipe).expanduser().absolute()),
            "model": self.model,
            "settings": to_jsonable_python(
                {key: resolve_path_setting(key, value, Path()) for key, value in self.overrides.items()}
            ),
            "device": self.device,
        }


def data_directory(given: StrPath | None) -> Path:
    return Path(given or os.environ.get("RECMILL_DATA_DIR") or "data").expanduser().absolute()


def checked_device(device: str) -> str:
    if device not in DEVICES:
        raise RecmillError(f'Unknown device "{device}".\nChoose one of {", ".join(DEVICES)}.')
    return device


def make_request(
    recipe: StrPath,
    model: str | None,
    source: StrPath | None,
    imdb: StrPath | None,
    settings: Mapping[str, Any],
    data_dir: StrPath | None,
    device: str,
    is_scheduled: bool = False,
) -> Request:
    paths = {key: os.fspath(path) for key, path in (("source.path", source), ("imdb.path", imdb)) if path is not None}
    return Request(
        os.fspath(recipe), model, {**settings, **paths}, data_directory(data_dir), checked_device(device), is_scheduled
    )
