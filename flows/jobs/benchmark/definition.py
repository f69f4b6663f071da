"""A benchmark's TOML file, ready-made or a user's own."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from pipeline.config.recipe import Seed
from pipeline.config.recipe_file import built_in_recipes, flatten, read_toml, resolve_path_setting
from pipeline.errors import RecmillError
from recmodels.errors import closest_name
from recmodels.settings import MAX_CUTOFF

BUILT_IN = Path(__file__).parent / "ready_made"

# By dotted key, as after --set.
DottedSettings = Annotated[dict[str, Any], AfterValidator(lambda tree: dict(flatten(tree)))]
# The modules that compute the metrics import numpy, which `--help` must not.
PAIR_METRICS = ("auc", "logloss", "rmse", "mae")
LIST_METRICS = ("ndcg", "recall", "precision", "mrr", "map", "coverage", "novelty", "popularity_bias")


def _check_metric(name: str) -> str:
    kind, _, cutoff = name.partition("@")
    is_list_metric = kind in LIST_METRICS and re.fullmatch("[1-9][0-9]{0,8}", cutoff) and int(cutoff) <= MAX_CUTOFF
    if name not in PAIR_METRICS and not is_list_metric:
        known = ", ".join([*map(repr, PAIR_METRICS), *(f"'{kind}@K'" for kind in LIST_METRICS)])
        raise ValueError(f"{name!r} is no metric; there are {known}, with K from 1 to {MAX_CUTOFF}")
    return name


MetricName = Annotated[str, AfterValidator(_check_metric)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Row(_Table):
    """One model with its settings, or without a model only the figures that others have published."""

    model: str = ""
    label: str = ""
    # Every other row is compared with the best of the baselines.
    baseline: bool = False
    settings: DottedSettings = {}
    # By the name of the recipe.
    published: dict[str, dict[MetricName, float]] = {}
    # Where the published figures come from, and whether they were read in another work than that.
    source: str = ""
    second_hand: bool = False

    @model_validator(mode="after")
    def _default_label(self) -> Self:
        if not self.model and (self.baseline or self.settings or not (self.label and self.published)):
            raise ValueError("a row needs a model, unless it has only a label and published figures")
        self.label = self.label or self.model
        return self


class Case(_Table):
    """Settings under which all rows are run once more, for a table of their own."""

    label: str
    settings: DottedSettings = {}


class Benchmark(_Table):
    """The rows, and the recipes, cases, seeds and folds that each is run on."""

    title: str = ""
    recipes: Annotated[list[str], Field(min_length=1)]
    seeds: Annotated[list[Seed], Field(min_length=1)] = [0]
    # If not 0, each seed is run on every fold of a k-fold split.
    folds: Annotated[int, Field(ge=0, le=1000)] = 0
    # If not 0, every cell is tuned with this many trials.
    trials: Annotated[int, Field(ge=0, le=10_000)] = 0
    # The trials are judged by this, and otherwise by the metric that the task stops on.
    tuning_metric: MetricName | None = None
    # The columns of the tables. Without any, the task decides.
    metrics: list[MetricName] = []
    settings: DottedSettings = {}
    cases: Annotated[list[Case], Field(min_length=1)] = [Case(label="")]
    rows: Annotated[list[Row], Field(min_length=1)]

    @model_validator(mode="after")
    def _refuse_duplicates(self) -> Self:
        lists: dict[str, list[Any]] = {"recipe": [*map(recipe_name, self.recipes)], "seed": self.seeds}
        lists |= {"row": [row.label for row in self.rows], "case": [case.label for case in self.cases]}
        for kind, names in (lists | {"metric": self.metrics}).items():
            for name in (name for name, count in Counter(names).items() if count > 1):
                remedy = "; give each a label" if kind == "row" else ""
                raise ValueError(f'the {kind} "{name}" stands twice{remedy}')
        if not any(row.model for row in self.rows):
            raise ValueError("no row has a model to run")
        if self.folds == 1:
            raise ValueError("folds must be 0, or at least 2")
        return self

    @property
    def cutoffs(self) -> set[int]:
        """The cut-offs in the names of its metrics."""
        return {int(name.partition("@")[2]) for name in (*self.metrics, self.tuning_metric or "") if "@" in name}


def recipe_name(recipe: str) -> str:
    """Return what the tables call a recipe."""
    return Path(recipe).name.removesuffix(".toml")


def built_in_benchmarks() -> list[str]:
    """Return the names of the ready-made benchmarks."""
    return sorted(path.stem for path in BUILT_IN.glob("*.toml"))


def load_benchmark(
    name_or_file: str, changes: dict[str, Any], labels: Sequence[str], added_models: Sequence[str] = ()
) -> Benchmark:
    """Read and validate a benchmark.

    Args:
        name_or_file: A ready-made benchmark's name, or a TOML file.
        changes: Values that replace the file's top-level keys.
        labels: If any are given, only the rows with these labels or models are kept.
        added_models: Models that get a row of their own.
    """
    file = (
        BUILT_IN / f"{name_or_file}.toml" if name_or_file in built_in_benchmarks() else Path(name_or_file).expanduser()
    )
    if not file.is_file():
        raise RecmillError(
            f'"{name_or_file}" is neither a ready-made benchmark nor a file.\n'
            f"Ready-made: {', '.join(built_in_benchmarks())}."
        )
    benchmark = _validate(read_toml(file), f"{file}: ")
    # Paths in the file are relative to it.
    for settings in (benchmark.settings, *(c.settings for c in benchmark.cases), *(r.settings for r in benchmark.rows)):
        settings.update({key: resolve_path_setting(key, value, file.parent) for key, value in settings.items()})
    benchmark.recipes = [
        name if name in built_in_recipes() else str(file.parent / Path(name).expanduser()) for name in benchmark.recipes
    ]
    known = [name for row in benchmark.rows for name in (row.label, row.model) if name]
    for label in set(labels) - set(known):
        nearest = closest_name(label, known)
        question = f'Did you mean "{nearest}"? ' if nearest else ""
        listed = ", ".join(f'"{row.label}"' for row in benchmark.rows)
        raise RecmillError(
            f'{name_or_file} has no row "{label}".\n{question}Give a model, or one of the rows {listed}.'
        )
    rows = [row for row in benchmark.rows if not labels or {row.label, row.model} & set(labels)]
    rows += [Row(model=model) for model in added_models]
    return _validate({**dict(benchmark), "title": benchmark.title or file.stem, "rows": rows, **changes}, "")


def _validate(tree: dict[str, Any], origin: str) -> Benchmark:
    try:
        return Benchmark.model_validate(tree)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the better hint.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        location = ", ".join(f"number {part + 1}" if isinstance(part, int) else part for part in first["loc"])
        reason = "this key is unknown" if first["type"] == "extra_forbidden" else first["msg"]
        reason = reason.removeprefix("Value error, ")
        raise RecmillError(
            f"{origin}{location}{': ' if location else ''}{reason[0].lower()}{reason[1:]}.\n"
            f"A benchmark has the keys {', '.join(Benchmark.model_fields)}; a row {', '.join(Row.model_fields)}."
        ) from None
