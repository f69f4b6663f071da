"""What planning needs to know of the models, remembered in the store so that a cached run imports no torch."""

import importlib.util
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

import recmodels
from flows.runtime.floors import CATALOGUE
from pipeline.store.atomic import write_atomically
from pipeline.store.hashing import hash_value
from recmodels.recommender import LIST_TASKS
from recmodels.registry import MODELS, built_in_settings, extend_import_path, import_path_of, parse_values
from recmodels.settings import cutoffs_in
from recmodels.spec import ModelSpec, describe_model, hash_source

Answer = TypeVar("Answer")


class ModelCatalog:
    """Answers questions about models. An answer is kept for as long as the source code behind it stays the same."""

    def __init__(self, store_root: Path) -> None:
        self._folder = store_root / ".models"
        self._unsaved: dict[Path, str] = {}

    def describe(
        self, model: str, values: Mapping[str, Any], tables: Collection[str], task: str | None = None
    ) -> ModelSpec:
        """Describe a model with these train.* settings on a dataset that has these files and this task."""
        module = import_path_of(model, task).partition(":")[0]

        def is_current(spec: ModelSpec) -> bool:
            # A module that is imported already is quick to ask, and may differ from its file.
            if model not in MODELS and module in sys.modules:
                return False
            return all(Path(file).is_file() and hash_source(Path(file)) == old for file, old in spec.sources.items())

        question = ["describe", model, module, _location_of(model, module), _as_text(values), sorted(tables), task]
        return self._remembered(question, ModelSpec, lambda: describe_model(model, values, tables, task), is_current)

    def setting_names(self, model: str | None) -> list[str]:
        """Return the train.* settings that a recipe for this model may hold."""
        built_in = self._remembered(["settings"], list[str], lambda: list(built_in_settings()))
        return built_in if model is None or model in MODELS else [*built_in, *self.describe(model, {}, ()).settings]

    def check_values(self, values: Mapping[str, Any]) -> None:
        """Refuse train.* values that no built-in model would take."""
        if values:
            self._remembered(["check", _as_text(values)], list[str], lambda: list(parse_values(values)))

    def tuning_metric(self, task: str, metric: str | None, cutoffs: str) -> tuple[str, bool]:
        """Return the validation metric that tuning follows, and whether higher is better."""

        def ask_task() -> tuple[str, bool]:
            from recmodels.tasks import find_task

            return find_task(task).tuning_metric(metric, cutoffs_in(cutoffs))

        return self._remembered(["metric", task, metric, cutoffs], tuple[str, bool], ask_task)

    def validation_metrics(self, task: str, cutoffs: str) -> list[str]:
        """Return the names of the metrics that a floor can bound."""

        def ask_task() -> list[str]:
            from recmodels.tasks import find_task

            lengths = cutoffs_in(cutoffs)
            of_catalogue = [f"{CATALOGUE}{name}@{k}" for name in ("recall", "ndcg") for k in lengths]
            return [*find_task(task).metric_names(lengths), *(() if task in LIST_TASKS else of_catalogue)]

        return self._remembered(["metrics", task, cutoffs], list[str], ask_task)

    def save(self) -> None:
        """Keep the new answers. A run that failed before it made a store leaves nothing behind."""
        if self._folder.parent.is_dir():
            # A read-only store still works, only more slowly.
            with suppress(OSError):
                while self._unsaved:
                    write_atomically(*self._unsaved.popitem())

    def _remembered(
        self,
        question: list[Any],
        answer_type: type[Answer],
        compute: Callable[[], Answer],
        is_current: Callable[[Answer], bool] = lambda _: True,
    ) -> Answer:
        file = self._folder / f"{hash_value([_recmodels_hash(), question])[:32]}.json"
        adapter: TypeAdapter[Answer] = _adapter(answer_type)  # type: ignore[arg-type]
        stored = self._unsaved.get(file)
        with suppress(OSError, UnicodeError, ValidationError):
            stored = stored or file.read_text(encoding="utf-8")
            answer = adapter.validate_json(stored)
            if is_current(answer):
                return answer
        text = adapter.dump_json(compute()).decode()
        if text != stored:
            self._unsaved[file] = text
        # A new answer goes through JSON too, so that it makes the same keys as a remembered one.
        return adapter.validate_json(text)


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}


def _location_of(model: str, module: str) -> list[str]:
    """Return where a user's module would be imported from, without importing it."""
    package = module.partition(".")[0]
    if model in MODELS or package == "__main__":
        return []
    extend_import_path()
    found = importlib.util.find_spec(package)
    return [found.origin or "", *(found.submodule_search_locations or ())] if found else []


@cache
def _adapter(answer_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(answer_type)


@cache
def _recmodels_hash() -> str:
    return hash_value([hash_source(file) for file in sorted(Path(recmodels.__file__).parent.rglob("*.py"))])
