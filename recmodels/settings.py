"""How a model declares its settings and search space, and how typed values are checked against them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Literal, dataclass_transform, get_args, get_origin, get_type_hints

from recmodels.data.dataset_folder import INTERACTIONS, ITEMS, SEEN, USERS, item_vectors_file
from recmodels.errors import ModelError

Value = int | float | str | bool


@dataclass(frozen=True)
class Bounds:
    """The closed range that a numeric setting must lie in."""

    low: float
    """This is the smallest value allowed."""
    high: float
    """This is the largest value allowed."""


@dataclass(frozen=True)
class LogUniform:
    """A range that tuning samples uniformly on a logarithmic scale."""

    low: float
    """This is the smallest value that is tried."""
    high: float
    """This is the largest value that is tried."""


@dataclass(frozen=True)
class Choice:
    """The values that tuning chooses among."""

    values: Sequence[Value]
    """Each trial takes one of these. Outside a grid search, the setting's default is a candidate too."""


SearchRange = LogUniform | Choice

# These settings shape only the evaluation, so a change to one does not train the model again.
EVALUATION_SETTINGS = ("catalogue_users", "cutoffs")
# Lists are always measured at these lengths, beside any others.
STANDARD_CUTOFFS, MAX_CUTOFF = (10, 20), 1000

# Most upper bounds only turn a typing mistake into a quick refusal.
Dimension = Annotated[int, Bounds(1, 8192), Choice([16, 32, 64, 100, 128, 200, 256])]
Dropout = Annotated[float, Bounds(0, 0.99), Choice([0.0, 0.1, 0.2, 0.3, 0.5])]
HiddenSize = Annotated[int, Bounds(1, 32_768)]
LayerCount = Annotated[int, Bounds(0, 16)]


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Settings:
    """The base class of every model's settings. Each subclass becomes a frozen dataclass.

    A field is set as `train.NAME`. It needs a default, and its type is bool, int, float, str or a Literal. Annotate it
    with `Bounds` to limit it, and with `LogUniform` or `Choice` to have it tuned. A docstring below it says what it
    means. A subclass that only changes a default keeps these annotations and that meaning.

    Example:
        >>> class KnnSettings(Settings):
        ...     neighbours: Annotated[int, Bounds(1, 1000), Choice([10, 50])] = 20
        >>> KnnSettings().search_space()
        {'neighbours': Choice(values=[10, 50])}
    """

    catalogue_users: Annotated[int, Bounds(-1, 100_000_000)] = -1
    """Under `labels` and `ratings`, evaluation ranks the whole catalogue for this many users. -1 chooses the number by
    the cost, and 0 skips that ranking. See docs/evaluation.md#labels-and-ratings."""
    cutoffs: str = "10,20"
    """Lists are measured at these lengths, as in `5,50`, and always at 10 and 20. Changing it does not train the model
    again."""
    refit_before_test: Literal["auto", True, False] = "auto"
    """If it is true, the model is fitted again on the training and validation rows, and the test rows measure that
    second fit. `auto` does so for lists under `split.kind=given-test`. See docs/evaluation.md#refits."""
    refit: bool = False
    """If it is true, the model is fitted again on all rows after it has been measured, for the number of epochs that
    did best. The second fit is served, and the first is kept for evaluation. Tag profiles stay as they are."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    def defaults_for(cls, tables: Collection[str]) -> dict[str, Value]:
        """Return the defaults that differ for a dataset with these files.

        Args:
            tables: The dataset's files, as paths within its folder.
        """
        return {}

    @classmethod
    def defaults_for_task(cls, task: str | None) -> dict[str, Value]:
        """Return the defaults that differ under a task.

        Args:
            task: The task's name, or None where the recipe leaves the task to the data.
        """
        return {}

    @classmethod
    def legacy_values(cls) -> dict[str, Value]:
        """Return the values to load a model with if it was saved before these settings were added."""
        return {}

    @classmethod
    def unused_under(cls, task: str | None) -> set[str]:
        """Return the names of the settings that have no effect under this task.

        Args:
            task: As in `defaults_for_task`.
        """
        return set()

    def required_tables(self) -> tuple[str, ...]:
        """Return the files of a dataset folder that the model needs."""
        return (INTERACTIONS, USERS, ITEMS)

    def optional_tables(self) -> tuple[str, ...]:
        """Return the files that the model reads if the dataset has them."""
        return (SEEN,)

    def search_space(self) -> dict[str, SearchRange]:
        """Return the range of each setting that tuning searches."""
        return {name: found.search for name, found in declared_settings(type(self)).items() if found.search}

    def search_grid(self) -> dict[str, Choice]:
        """Return the values of each setting in a grid search."""
        return {name: values for name, values in self.search_space().items() if isinstance(values, Choice)}


class ItemVectorSettings(Settings):
    """The setting of the models that read whatever item vectors a dataset has."""

    vectors: str = "all"
    """It says which of the dataset's item vectors the model reads: `all`, `none`, or the names of encoders, as in
    `text,tfidf`. See docs/embeddings.md."""

    def required_tables(self) -> tuple[str, ...]:
        return (*super().required_tables(), *map(item_vectors_file, sorted(self._names - {"all", "none"})))

    def optional_tables(self) -> tuple[str, ...]:
        return (*super().optional_tables(), *([item_vectors_file("*")] if "all" in self._names else []))

    def reads_vectors_of(self, encoder: str) -> bool:
        """Tell whether an encoder is among those chosen."""
        return bool(self._names & {"all", encoder})

    @property
    def _names(self) -> set[str]:
        # A recipe's list arrives as text, with its brackets and quotes.
        return set(re.findall(r"[\w-]+", self.vectors.lower()))


@dataclass(frozen=True)
class DeclaredSetting:
    """The type, default, bounds and search range of one setting."""

    name: str
    type: Any
    default: Value
    bounds: Bounds | None = None
    search: SearchRange | None = None

    @property
    def choices(self) -> tuple[Value, ...]:
        """The allowed values of a Literal, and nothing for any other type."""
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    def parse(self, value: object) -> Value:
        """Convert a value, which may be text from the command line, to the setting's type."""
        if self.choices:
            by_text = {_as_text(choice): choice for choice in self.choices}
            if _as_text(value) not in by_text:
                raise self._invalid(value, f"Choose one of {', '.join(by_text)}.")
            return by_text[_as_text(value)]
        if self.name == "cutoffs":
            return ",".join(map(str, cutoffs_in(value)))
        if self.type is bool:
            if str(value).lower() not in ("true", "false"):
                raise self._invalid(value, "Give true or false.")
            return str(value).lower() == "true"
        return str(value) if self.type is str else self._parse_number(value)

    def _parse_number(self, value: object) -> int | float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        is_in_bounds = self.bounds.low <= number <= self.bounds.high if self.bounds else math.isfinite(number)
        if not is_in_bounds or (self.type is int and not number.is_integer()):
            kind = "whole number" if self.type is int else "number"
            limits = f" from {self.bounds.low} to {self.bounds.high}" if self.bounds else ""
            raise self._invalid(value, f"Give a {kind}{limits}.")
        return int(number) if self.type is int else number

    def _invalid(self, value: object, remedy: str) -> ModelError:
        return ModelError(f"train.{self.name} cannot be {value!r}.\n{remedy}")


def cutoffs_in(value: object) -> tuple[int, ...]:
    """Return the cut-offs in a number, a list or text with commas, together with the standard ones.

    Example:
        >>> cutoffs_in("50, 5")
        (5, 10, 20, 50)
    """
    parts = [part.strip(" '\"") for part in str(value).strip("[](), ").split(",")]
    if not all(re.fullmatch("[0-9]{1,9}", part) and 1 <= int(part) <= MAX_CUTOFF for part in parts):
        raise ModelError(
            f"train.cutoffs cannot be {value!r}.\nGive whole numbers from 1 to {MAX_CUTOFF}, as in 5,10,50."
        )
    return tuple(sorted({*STANDARD_CUTOFFS, *map(int, parts)}))


def _as_text(value: object) -> str:
    """Write a value as it is typed, which for Python's True and False is in lower case."""
    return str(value).lower() if str(value).lower() in ("true", "false") else str(value)


@cache
def _type_hints(annotated: type, include_extras: bool) -> Mapping[str, Any]:
    """Return a class's annotations. They take long to evaluate, and each class is the base of many."""
    return get_type_hints(annotated, include_extras=include_extras)


def declared_settings(settings_class: type[Settings]) -> Mapping[str, DeclaredSetting]:
    """Describe each field of a settings class, by its name."""
    # From the base class down, so that a subclass's annotation wins.
    annotations = [_type_hints(base, include_extras=True) for base in reversed(settings_class.__mro__)]
    types = _type_hints(settings_class.__mro__[0], include_extras=False)
    for name, value in vars(settings_class).items():
        if isinstance(value, Value) and not name.startswith("_") and name not in types:
            raise ModelError(
                f"{settings_class.__name__}.{name} has no type, so it is not a setting.\n"
                f"Declare it as {name}: {type(value).__name__} = {value!r}."
            )
    declared = {}
    for field in fields(settings_class):
        bounds = search = None
        for hints in annotations:
            for marker in getattr(hints.get(field.name), "__metadata__", ()):
                if isinstance(marker, Bounds):
                    bounds = marker
                elif isinstance(marker, SearchRange):
                    search = marker
        has_known_type = get_origin(types[field.name]) is Literal or types[field.name] in (bool, int, float, str)
        if not has_known_type or not isinstance(field.default, Value):
            raise ModelError(
                f"{settings_class.__name__}.{field.name} cannot be a setting.\n"
                "Declare it as a bool, int, float, str or Literal, with a default."
            )
        declared[field.name] = DeclaredSetting(field.name, types[field.name], field.default, bounds, search)
    return declared
