"""A job's result as tables, for the terminal and for the Markdown artifact of a flow run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flows.report.data_card import data_card
from flows.report.markup import Rows, markdown_block, markdown_table
from flows.runtime.results import Evaluated, Prepared, Trained, Tuned
from pipeline.store.artifact import MANIFEST


def metric_tables(results: Mapping[str, Any], model: str) -> list[Rows]:
    """Set a model's metrics beside popularity's: first on held-out rows, and then over the catalogue."""
    by_model = {
        model: results["metrics"] | results["breakdown"],
        "popularity": results["popularity"] | results["popularity_breakdown"],
    }

    def table(heading: str, parts: list[str], names: list[str]) -> Rows:
        rows = [[heading, "model", *names]]
        for part in parts:
            for label, metrics in by_model.items():
                values = (f"{metrics[part][name]:.4f}" if name in metrics[part] else "" for name in names)
                rows.append([part, label, *values])
        return rows

    # Warm and cold rows say nothing new unless there are both.
    warm_and_cold = ["warm", "cold"] if {"warm", "cold"} <= results["breakdown"].keys() else []
    tables = [table("rows", ["valid", "test", *warm_and_cold], list(results["metrics"]["test"]))]
    if "catalogue" in results["breakdown"]:
        names = [name for name in results["breakdown"]["catalogue"] if "@" in name]
        tables.append(table("ranking", ["catalogue"], names))
    return tables


def trial_table(tuned: Tuned) -> Rows:
    """List each trial's settings and validation metrics."""
    names = list(tuned.metrics["valid"])
    rows = [["trial", *tuned.settings, *(f"valid {name}" for name in names)]]
    for number, trial in enumerate(tuned.trials, 1):
        metrics = ("diverged" if trial.valid is None else f"{trial.valid[name]:.4f}" for name in names)
        rows.append([str(number), *map(str, trial.settings.values()), *metrics])
    return rows


def stages_markdown(result: Prepared | Trained | Evaluated) -> str:
    """Give a result's path and its stages."""
    stages = [[stage.name, stage.status, f"{stage.seconds:.1f}"] for stage in result.stages]
    table = markdown_table([["stage", "status", "seconds"], *stages])
    return f"## Result\n\n{markdown_block(str(result.path))}\n\n{table}"


def data_card_markdown(dataset: Path) -> str:
    """Give a dataset's data card."""
    card = data_card(json.loads((dataset / MANIFEST).read_bytes()))
    return "\n\n".join(["## Data card", *(f"### {title}\n\n{markdown_table(rows)}" for title, rows in card.items())])


def model_markdown(result: Trained | Evaluated, model: str) -> str:
    """Give a model's stages, metrics and data card."""
    tables = map(markdown_table, metric_tables(vars(result), model))
    return "\n\n".join([stages_markdown(result), *tables, data_card_markdown(result.dataset)])
