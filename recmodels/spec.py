"""A model and its settings as plain data, from which a run is planned and its cache keys are made."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from recmodels.data.dataset_folder import tables_to_read
from recmodels.errors import ModelError
from recmodels.presets import PRESET
from recmodels.progress import log
from recmodels.recommender import Recommender
from recmodels.registry import MODELS, find_class, settings_for
from recmodels.settings import Choice, SearchRange, Value

# These are versioned by other means, and do not count as a model's own source.
_RECMILL_PACKAGES = ("recmill", "recmodels", "pipeline", "flows")
_LIBRARY_FOLDERS = ("stdlib", "purelib", "platlib")


@dataclass(frozen=True)
class ModelSpec:
    """All that is known of a model before it is fitted."""

    name: str
    version: int
    # Every setting, with its default or its given value.
    settings: dict[str, Value]
    # The given settings that only other models, or other tasks, have.
    unused: list[str]
    # The files of the dataset that it reads, of which some may be missing.
    tables: list[str]
    search_space: dict[str, SearchRange]
    search_grid: dict[str, Choice]
    # The SHA-256 of each source file of a user's own class, by its path. A built-in model has none.
    sources: dict[str, str]

    @property
    def source_hashes(self) -> list[str]:
        """The hashes alone, which are the same wherever the files lie."""
        return sorted(self.sources.values())

    def warn_of_unused_settings(self) -> None:
        """Log the given settings that have no effect on this model."""
        if self.unused:
            log.warning("%s does not use %s.", self.name, ", ".join(f"train.{name}" for name in self.unused))


def describe_model(
    model: str, values: Mapping[str, Any], tables: Collection[str], task: str | None = None
) -> ModelSpec:
    """Import a model, and describe it with these settings on a dataset that has these files and this task."""
    model_class, settings = find_class(model, task), settings_for(model, values, tables, task)
    unused_here = settings.unused_under(task)
    used = {name: value for name, value in asdict(settings).items() if name not in unused_here}
    return ModelSpec(
        name=model,
        version=model_class.version,
        settings=used,
        unused=sorted(values.keys() - {PRESET.name, *used}),
        tables=tables_to_read(settings.required_tables(), settings.optional_tables(), tables),
        search_space=settings.search_space(),
        search_grid=settings.search_grid(),
        sources={} if model in MODELS else _source_hashes(model_class),
    )


def hash_source(file: Path) -> str:
    """Return the SHA-256 of a source file."""
    return hashlib.sha256(file.read_bytes()).hexdigest()


# Python does not notice an edit after the import, so the hashes must not notice it either.
@cache
def _source_hashes(model_class: type[Recommender]) -> dict[str, str]:
    """Hash the class's module and every module of the user's that it imports, directly or not."""
    if not _source_file(sys.modules[model_class.__module__]):
        raise ModelError(
            f"{model_class.__name__} has no source file, so a change to it could not be noticed.\n"
            "Move it into a module, and import it from there."
        )
    package = model_class.__module__.partition(".")[0]
    hashes: dict[str, str] = {}
    pending = [model_class.__module__]
    while pending:
        name = pending.pop()
        module = sys.modules.get(name)
        file = _source_file(module) if module else None
        if not module or not file or str(file) in hashes:
            continue
        if name.partition(".")[0] == package or is_users_module(name):
            hashes[str(file)] = hash_source(file)
            pending += _imported_names(module, file)
    return hashes


def is_users_module(name: str) -> bool:
    """Tell whether an imported module has a source file that is no part of recmill or of an installed library."""
    file = _source_file(sys.modules[name]) if name in sys.modules else None
    if not file or name.partition(".")[0] in _RECMILL_PACKAGES:
        return False
    return not any(file.is_relative_to(Path(sysconfig.get_path(kind)).resolve()) for kind in _LIBRARY_FOLDERS)


def _source_file(module: ModuleType) -> Path | None:
    file = Path(getattr(module, "__file__", None) or "")
    return file.resolve() if file.suffix == ".py" and file.is_file() else None


def _imported_names(module: ModuleType, file: Path) -> Iterator[str]:
    """Yield every dotted name in the module's import statements that could be a module."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            yield parent
            yield from (f"{parent}.{alias.name}" for alias in node.names)
