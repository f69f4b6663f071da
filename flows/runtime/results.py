"""What a job returns. `--json` prints the same fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pipeline.errors import RecmillError
from pipeline.store.store import StageOutcome

# The outer key is a split ("valid", "test") or a part ("warm", "cold", "catalogue"), and the inner one a metric.
Metrics = dict[str, dict[str, float]]


@dataclass(frozen=True, kw_only=True)
class StageResult:
    """Whether a stage was built or found in the store, and how long that took."""

    name: str
    status: Literal["built", "cached"]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A dataset, a folder of embeddings or a file of recommendations, and the stages behind it."""

    path: Path
    stages: list[StageResult]

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, kw_only=True)
class Recommended(Prepared):
    """A file of lists, with the time and the age of the newest event that their model has learned, if that is known."""

    newest_event: str | None
    newest_event_age_days: float | None


@dataclass(frozen=True, kw_only=True)
class Probed(Prepared):
    """The cold-item probe of the dataset in the folder `dataset`.

    `vectors` has a row for each kind of vector, the best first, and `baseline` names the form of TF-IDF that they are
    compared with. `sample` counts what they were measured on, and `verdict` says which are worth their cost.
    """

    dataset: Path
    vectors: list[dict[str, Any]]
    baseline: str
    sample: dict[str, int]
    verdict: str


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """A model's metrics, beside those of the popularity baseline on the same rows.

    `breakdown` has the metrics of the warm and the cold test rows, and of ranking the catalogue, where there are any.
    `notes` says over which candidates and users the "held_out" and the "catalogue" metrics are computed, and
    `warnings` whether the model fails to beat the baseline. Under the list tasks, `intervals` has the 95% confidence
    interval of each metric, and `against_popularity` its paired test, both by split and then by metric.
    """

    metrics: Metrics
    popularity: Metrics
    breakdown: Metrics
    popularity_breakdown: Metrics
    intervals: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    against_popularity: dict[str, Metrics] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class PromotionResult:
    """Whether a model became the latest of `name`, and the folder of the model that is `in_service` now.

    A model is "rejected" by a floor or the gate, for the `reasons`. The name is "held" by a rollback, or "reserved" by
    a schedule with other settings. `comparisons` and `warnings` are the gate's, and `summary` says where the name is.
    """

    name: str
    status: Literal["promoted", "unchanged", "rejected", "held", "reserved"]
    in_service: Path | None
    summary: str
    reasons: list[str]
    comparisons: list[dict[str, Any]]
    warnings: list[str]
    is_data_suspect: bool


@dataclass(frozen=True, kw_only=True)
class Trained(Fitted):
    """A trained model. `path` is its folder, and `dataset` the folder of its dataset.

    It has no `promotion` if it was tuned, or trained on a dataset that was given as a folder.
    """

    path: Path
    stages: list[StageResult]
    dataset: Path
    promotion: PromotionResult | None = None

    def __fspath__(self) -> str:
        return str(self.path)


class NotPromotedError(RecmillError):
    """Reports that a floor or the gate has rejected a model. `result` is what the run would have returned."""

    def __init__(self, message: str, result: Trained) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


@dataclass(frozen=True, kw_only=True)
class Evaluated(Fitted):
    """The evaluation of the model in the folder `model`. `path` holds metrics.json and predictions.parquet."""

    path: Path
    stages: list[StageResult]
    model: Path
    dataset: Path


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The settings that one trial tried, and its validation metrics, which are None if training diverged."""

    settings: dict[str, Any]
    valid: dict[str, float] | None


@dataclass(frozen=True, kw_only=True)
class Tuned(Trained):
    """The model of the best trial. `settings` has the values that the search chose for it."""

    settings: dict[str, Any]
    trials: list[Trial]


@dataclass(frozen=True, kw_only=True)
class Benchmarked:
    """A benchmark. `path` holds its tables, and each of `cells` has a run's labels, model folder and status."""

    path: Path
    cells: list[dict[str, Any]]

    def __fspath__(self) -> str:
        return str(self.path)


def stage_results(outcomes: Mapping[str, StageOutcome]) -> list[StageResult]:
    """Summarise the outcome of each stage."""
    return [
        StageResult(name=name, status=outcome.status, seconds=round(outcome.seconds, 3))
        for name, outcome in outcomes.items()
    ]
