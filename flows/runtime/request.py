"""What a command, a flow or a call of the Python API asks for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import SecretStr
from pydantic_core import to_jsonable_python

from flows.runtime.model_catalog import ModelCatalog
from pipeline.config.recipe_file import built_in_recipes, resolve_path_setting
from pipeline.errors import RecmillError
from pipeline.sources.catalog import has_secrets
from pipeline.store.store import Store

DEVICES = ("auto", "cpu", "cuda")
# These are the data directory's two folders.
RAW, STORE = "raw", "processed"
StrPath = str | os.PathLike[str]
# A built-in name, an entry point's name, "package.module:Class", or that class itself.
# A class is a Recommender or a torch module.
ModelName = str | type


@dataclass(frozen=True)
class Request:
    """The arguments that all jobs share."""

    # What the job works on. For most it is a recipe or a dataset folder.
    recipe: str
    model: str | None
    # Settings by dotted key, which override the recipe's.
    overrides: Mapping[str, Any]
    data_dir: Path
    device: str
    catalog: ModelCatalog
    is_scheduled: bool = False

    @property
    def store_root(self) -> Path:
        """The folder of the store."""
        return self.data_dir / STORE

    def to_json(self) -> dict[str, Any]:
        """Return the recipe, model, settings and device, with paths that hold in any working directory."""
        is_built_in = self.recipe in built_in_recipes()
        settings = {key: resolve_path_setting(key, value, Path()) for key, value in self.overrides.items()}
        return {
            "recipe": self.recipe if is_built_in else str(Path(self.recipe).expanduser().absolute()),
            "model": self.model,
            "settings": to_jsonable_python(settings, fallback=str),
            "device": self.device,
        }

    def open_store(self, **provenance: Any) -> Store:
        """Return the store, which records this request beside what it builds, so that it can be repaired."""
        record = self.to_json()
        # Others can read the store.
        record["settings"] = {key: value for key, value in record["settings"].items() if not has_secrets(value)}
        return Store(self.store_root, record | provenance)

    def flow_parameters(self) -> dict[str, Any]:
        """Return the parameters that every flow on a recipe takes. Prefect's UI does not show the secret ones."""
        settings = {key: SecretStr(value) if has_secrets(value) else value for key, value in self.overrides.items()}
        return {"settings": settings, "data_dir": str(self.data_dir), "device": self.device}


def make_request(
    recipe: StrPath,
    model: ModelName | None = None,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    is_scheduled: bool = False,
) -> Request:
    """Build a request from a public function's arguments."""
    overrides = {
        str(key): value.get_secret_value() if isinstance(value, SecretStr) else value
        for key, value in (settings or {}).items()
    }
    for key, path in (("source.path", source), ("imdb.path", imdb)):
        if path is not None:
            overrides[key] = os.fspath(path)
    directory = data_directory(data_dir)
    name = None if model is None else model_name(model)
    catalog = ModelCatalog(directory / STORE)
    return Request(os.fspath(recipe), name, overrides, directory, check_device(device), catalog, is_scheduled)


def model_name(model: ModelName) -> str:
    """Return a model's name, which for a class is the path that imports it."""
    if isinstance(model, str):
        return model
    if "<locals>" in model.__qualname__:
        raise RecmillError(
            f"{model.__name__} is defined inside a function, so it cannot be imported again.\n"
            "Define it at the top level of a module."
        )
    return f"{model.__module__}:{model.__qualname__}"


def data_directory(given: StrPath | None) -> Path:
    """Return the given data directory, or else $RECMILL_DATA_DIR, or else ./data."""
    return Path(given or os.environ.get("RECMILL_DATA_DIR") or "data").expanduser().absolute()


def optional_path(path: StrPath | None) -> Path | None:
    """Return a path that means the same in any working directory, or None if none was given."""
    return Path(path).expanduser().absolute() if path else None


def check_device(device: str) -> str:
    """Return the name of a device, and refuse an unknown one."""
    if device not in DEVICES:
        raise RecmillError(f'Unknown device "{device}".\nChoose one of {", ".join(DEVICES)}.')
    return device


def check_at_least(name: str, value: int, minimum: int) -> int:
    """Return a numeric argument, and refuse one that is too small."""
    if value < minimum:
        raise RecmillError(f"{name} must be at least {minimum}, got {value}.\nGive a larger number.")
    return int(value)
