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
    """This is the stage's name, such as "split" or "train"."""
    status: Literal["built", "cached"]
    """It is "built" if this run made the stage, and "cached" if the store had it."""
    seconds: float
    """The stage took this long."""


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A dataset, a folder of embeddings or a file of recommendations, and the stages behind it."""

    path: Path
    """This is the folder or the file of the result."""
    stages: list[StageResult]
    """Each stage behind the result has an entry here."""

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, kw_only=True)
class Recommended(Prepared):
    """A file of lists, and how old the data behind them is."""

    newest_event: str | None
    """This is the time of the newest event that the model has learned, or None if that is not known."""
    newest_event_age_days: float | None
    """That event is this many days old."""


@dataclass(frozen=True, kw_only=True)
class Probed(Prepared):
    """How well each kind of item vector finds cold items. See docs/embeddings.md#which-vectors-are-worth-their-cost."""

    dataset: Path
    """This is the folder of the dataset that was probed."""
    vectors: list[dict[str, Any]]
    """Each kind of vector has a row here, and the best comes first."""
    baseline: str
    """It names the form of TF-IDF that the vectors are compared with."""
    sample: dict[str, int]
    """It counts what the vectors were measured on."""
    verdict: str
    """It says which vectors are worth their cost."""


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """A model's metrics, beside those of the popularity baseline on the same rows."""

    metrics: Metrics
    """It holds the model's metrics by split and name, as in `metrics["test"]["ndcg@10"]`. See
    docs/evaluation.md#metrics."""
    popularity: Metrics
    """It holds the same for the popularity baseline."""
    breakdown: Metrics = field(repr=False)
    """It holds the metrics of the warm and the cold test rows, and of ranking the catalogue, where there are any."""
    popularity_breakdown: Metrics = field(repr=False)
    """It holds that breakdown for the popularity baseline."""
    intervals: dict[str, dict[str, list[float]]] = field(default_factory=dict, repr=False)
    """Under the list tasks, it holds each metric's 95% confidence interval, by split and name."""
    against_popularity: dict[str, Metrics] = field(default_factory=dict, repr=False)
    """Under the list tasks, it holds each metric's paired test against popularity, by split and name."""
    notes: dict[str, str] = field(default_factory=dict)
    """They say over which candidates and users the "held_out" and the "catalogue" metrics are computed."""
    warnings: list[str] = field(default_factory=list)
    """They say where the model fails to beat the baseline."""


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
    """A trained model with its metrics. It can be given wherever a model is asked for."""

    path: Path
    """This is the model's folder."""
    stages: list[StageResult]
    """Each stage behind the model has an entry here."""
    dataset: Path
    """This is the folder of the model's dataset."""
    promotion: PromotionResult | None = None
    """It says what became of the model's name. It is None if the model was tuned, or trained on a dataset that was
    given as a folder. See docs/nightly.md#when-a-model-is-rejected."""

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
    """The evaluation of a stored model."""

    path: Path
    """This folder holds metrics.json and predictions.parquet."""
    stages: list[StageResult]
    """Each stage behind the evaluation has an entry here."""
    model: Path
    """This is the folder of the model that was measured."""
    dataset: Path
    """This is the folder of the dataset that it was measured on."""


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The settings that one trial tried, and its validation metrics, which are None if training diverged."""

    settings: dict[str, Any]
    valid: dict[str, float] | None


@dataclass(frozen=True, kw_only=True)
class Tuned(Trained):
    """The model of the best trial, with all the trials of the search."""

    settings: dict[str, Any]
    """The search chose these values for the model."""
    trials: list[Trial]
    """Each trial has the `settings` that it tried and its `valid` metrics, which are None if training diverged."""


@dataclass(frozen=True, kw_only=True)
class Benchmarked:
    """A finished benchmark, with the runs behind its tables."""

    path: Path
    """This folder holds the benchmark's tables."""
    cells: list[dict[str, Any]]
    """Each run has a dict here, with its `recipe`, `case`, `row`, `seed`, `fold`, model `path` and `status`."""

    def __fspath__(self) -> str:
        return str(self.path)


def stage_results(outcomes: Mapping[str, StageOutcome]) -> list[StageResult]:
    """Summarise the outcome of each stage."""
    return [
        StageResult(name=name, status=outcome.status, seconds=round(outcome.seconds, 3))
        for name, outcome in outcomes.items()
    ]
