"""What a run gives back."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from flows.card import data_card
from flows.markup import Rows, markdown_block, markdown_table
from flows.plan import TRAIN, Plan
from pipeline.stages import DATASET
from pipeline.store.artifact import MANIFEST
from pipeline.store.store import Outcome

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


@dataclass(frozen=True, kw_only=True)
class Trained:
    """`path` is the model folder. `popularity` has the metrics of that baseline on the same rows.

    `breakdown` has those of the warm and the cold test rows, and of ranking the catalogue, as far as there are any.
    """

    path: Path
    stages: list[StageResult]
    dataset: Path
    metrics: Metrics
    popularity: Metrics
    breakdown: Metrics
    popularity_breakdown: Metrics


def result_of(plan: Plan, outcomes: Mapping[str, Outcome]) -> Prepared | Trained:
    stages = [
        StageResult(name=name, status=outcome.status, seconds=round(outcome.seconds, 3))
        for name, outcome in outcomes.items()
    ]
    dataset = plan.dataset or outcomes[DATASET].artifact.path
    if TRAIN not in outcomes:
        return Prepared(path=dataset, stages=stages)
    model = outcomes[TRAIN].artifact
    scores = {name: model.manifest[name] for name in ("metrics", "popularity", "breakdown", "popularity_breakdown")}
    return Trained(path=model.path, stages=stages, dataset=dataset, **scores)


def metric_tables(result: Trained, model: str) -> list[Rows]:
    """The model's figures beside popularity's: on held-out rows, and then over the catalogue."""
    by_model = {
        model: result.metrics | result.breakdown,
        "popularity": result.popularity | result.popularity_breakdown,
    }

    def table(heading: str, parts: list[str], names: list[str]) -> Rows:
        return [[heading, "model", *names]] + [
            [part, label, *(f"{figures[part][name]:.4f}" if name in figures[part] else "" for name in names)]
            for part in parts
            for label, figures in by_model.items()
        ]

    apart = ["warm", "cold"] if {"warm", "cold"} <= result.breakdown.keys() else []
    tables = [table("rows", ["valid", "test", *apart], list(result.metrics["test"]))]
    if "catalogue" in result.breakdown:
        tables.append(table("ranking", ["catalogue"], [name for name in result.breakdown["catalogue"] if "@" in name]))
    return tables


def summary(result: Prepared | Trained, model: str | None) -> str:
    """In Markdown."""
    stages = [[stage.name, stage.status, f"{stage.seconds:.1f}"] for stage in result.stages]
    tables: list[Rows] = [[["stage", "status", "seconds"], *stages]]
    if isinstance(result, Trained) and model:
        tables += metric_tables(result, model)
    dataset = result.dataset if isinstance(result, Trained) else result.path
    card = data_card(json.loads((dataset / MANIFEST).read_bytes()))
    sections = [f"### {title}\n\n{markdown_table(rows)}" for title, rows in card.items()]
    parts = ["## Result", markdown_block(str(result.path)), *map(markdown_table, tables), "## Data card", *sections]
    return "\n\n".join(parts)
