"""What a run gives back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from flows.card import data_card
from flows.markup import Rows, markdown_block, markdown_table
from flows.plan import TRAIN, Plan
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import MANIFEST
from pipeline.store.store import StageOutcome

# By split ("valid", "test") or by part ("warm", "cold", "catalogue"), then by the metric's name.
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

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """`popularity` has the metrics of that baseline on the same rows.

    `breakdown` has those of the warm and the cold test rows, and of ranking the catalogue, as far as there are any.
    """

    metrics: Metrics
    popularity: Metrics
    breakdown: Metrics
    popularity_breakdown: Metrics


@dataclass(frozen=True, kw_only=True)
class Trained(Fitted):
    """`path` is the model folder."""

    path: Path
    stages: list[StageResult]
    dataset: Path

    def __fspath__(self) -> str:
        return str(self.path)


def stage_results(outcomes: Mapping[str, StageOutcome]) -> list[StageResult]:
    return [
        StageResult(name=name, status=outcome.status, seconds=round(outcome.seconds, 3))
        for name, outcome in outcomes.items()
    ]


def result_of(plan: Plan, outcomes: Mapping[str, StageOutcome]) -> Prepared | Trained:
    stages = stage_results(outcomes)
    dataset = plan.dataset or outcomes[DATASET].artifact.path
    if TRAIN not in outcomes:
        return Prepared(path=dataset, stages=stages)
    model = outcomes[TRAIN].artifact
    scores = {name: model.manifest[name] for name in ("metrics", "popularity", "breakdown", "popularity_breakdown")}
    return Trained(path=model.path, stages=stages, dataset=dataset, **scores)


def metric_tables(result: Mapping[str, Any], model: str) -> list[Rows]:
    """The model's figures beside popularity's: on held-out rows, and then over the catalogue."""
    by_model = {
        model: result["metrics"] | result["breakdown"],
        "popularity": result["popularity"] | result["popularity_breakdown"],
    }

    def table(heading: str, parts: list[str], names: list[str]) -> Rows:
        return [[heading, "model", *names]] + [
            [part, label, *(f"{figures[part][name]:.4f}" if name in figures[part] else "" for name in names)]
            for part in parts
            for label, figures in by_model.items()
        ]

    apart = ["warm", "cold"] if {"warm", "cold"} <= result["breakdown"].keys() else []
    tables = [table("rows", ["valid", "test", *apart], list(result["metrics"]["test"]))]
    if "catalogue" in result["breakdown"]:
        tables.append(
            table("ranking", ["catalogue"], [name for name in result["breakdown"]["catalogue"] if "@" in name])
        )
    return tables


def stages_summary(result: Prepared | Trained) -> str:
    """In Markdown."""
    stages = [[stage.name, stage.status, f"{stage.seconds:.1f}"] for stage in result.stages]
    table = markdown_table([["stage", "status", "seconds"], *stages])
    return f"## Result\n\n{markdown_block(str(result.path))}\n\n{table}"


def summary(result: Prepared | Trained, model: str | None) -> str:
    """The same, with the metrics and the data card."""
    tables = metric_tables(vars(result), model) if isinstance(result, Trained) and model else []
    dataset = result.dataset if isinstance(result, Trained) else result.path
    card = data_card(json.loads((dataset / MANIFEST).read_bytes()))
    sections = [f"### {title}\n\n{markdown_table(rows)}" for title, rows in card.items()]
    parts = [stages_summary(result), *map(markdown_table, tables), "## Data card", *sections]
    return "\n\n".join(parts)
