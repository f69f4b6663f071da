"""What a run gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flows.plan import TRAIN, Plan
from pipeline.stages import DATASET
from pipeline.store.store import Outcome

# By split ("valid", "test"), then by the metric's name.
Metrics = dict[str, dict[str, float]]


@dataclass(frozen=True, kw_only=True)
class StageResult:
    name: str
    status: Literal["built", "cached"]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """`path` is the dataset folder."""

    path: Path
    stages: list[StageResult]


@dataclass(frozen=True, kw_only=True)
class Trained:
    """`path` is the model folder. `popularity` has the metrics of that baseline on the same rows."""

    path: Path
    stages: list[StageResult]
    dataset: Path
    metrics: Metrics
    popularity: Metrics


def result_of(plan: Plan, outcomes: Mapping[str, Outcome]) -> Prepared | Trained:
    stages = [
        StageResult(name=name, status=outcome.status, seconds=round(outcome.seconds, 3))
        for name, outcome in outcomes.items()
    ]
    dataset = plan.dataset or outcomes[DATASET].artifact.path
    if TRAIN not in outcomes:
        return Prepared(path=dataset, stages=stages)
    model = outcomes[TRAIN].artifact
    scores = {name: model.manifest[name] for name in ("metrics", "popularity")}
    return Trained(path=model.path, stages=stages, dataset=dataset, **scores)


def metric_rows(result: Trained, model: str) -> list[list[str]]:
    """A header, then the model's figures beside popularity's."""
    by_model = {model: result.metrics, "popularity": result.popularity}
    names = list(result.metrics["test"])
    return [["split", "model", *names]] + [
        [split, label, *(f"{metrics[split][name]:.4f}" for name in names)]
        for split in result.metrics
        for label, metrics in by_model.items()
    ]
