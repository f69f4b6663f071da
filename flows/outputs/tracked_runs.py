"""Describing a job's result as an MLflow run. Rows, ids and warnings, which may quote an id, are left out."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flows.runtime.results import Benchmarked, PromotionResult, Trained, Trial, Tuned
from pipeline.config.recipe_file import flatten
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import read_manifest

MAX_NAME_LENGTH = 250


@dataclass(frozen=True)
class Run:
    """What MLflow is told of one run. The names and values are in a form that it accepts."""

    name: str
    status: str = "FINISHED"
    params: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    children: list["Run"] = field(default_factory=list)

    def with_tags(self, **tags: object) -> "Run":
        """Return the run with further tags, apart from those that are None."""
        added = {f"recmill.{name}": _as_text(value) for name, value in tags.items() if value is not None}
        return replace(self, tags=self.tags | added)


def describe_result(name: str, result: Trained | Benchmarked) -> Run:
    """Return the run of a trained model, with a child for each trial, or of a benchmark, with one for each cell."""
    if isinstance(result, Benchmarked):
        run = Run(name, children=[_describe_cell(cell) for cell in result.cells])
        return run.with_tags(benchmark_key=result.path.name, path=result.path)
    run = describe_model(name, result.path, result.dataset)
    run = run.with_tags(built=", ".join(stage.name for stage in result.stages if stage.status == "built"))
    if result.promotion:
        run = _with_promotion(run, result.promotion)
    if isinstance(result, Tuned):
        return replace(run, children=[_describe_trial(number, trial) for number, trial in enumerate(result.trials, 1)])
    return run


def hide_secrets(text: str) -> str:
    """Remove the credentials and the query from every URL in a text.

    >>> hide_secrets("No answer from https://ann:pass/word@example.org/api?token=1 today")
    'No answer from https://example.org/api today'
    """
    return re.sub(r"(\w://)(?:[^\s?]*@|[^\s/]*@)?([^\s?&]*)\S*", r"\1\2", text)


def describe_model(name: str, folder: Path, dataset_folder: Path | None = None) -> Run:
    """Return the run of a model in the store, with its settings, its metrics and the keys of its stages."""
    model = read_manifest(folder) or {}
    dataset = read_manifest(dataset_folder or folder.parents[1] / DATASET / model["dataset_key"]) or {}
    own = {setting: model["settings"][setting] for setting in ("model", "seed", "train")}
    metrics = model["metrics"] | model["breakdown"]
    metrics |= {"popularity": model["popularity"] | model["popularity_breakdown"], "rows": dataset.get("splits", {})}
    run = Run(name, params=_params(flatten(dataset.get("recipe", {}) | own)), metrics=_metrics(metrics))
    stages = dataset.get("stages", {}) | model["stages"]
    return run.with_tags(
        model_key=model["key"],
        dataset_key=model["dataset_key"],
        path=folder,
        synthetic=dataset.get("synthetic"),
        **{f"stage.{stage}": key for stage, key in stages.items()},
    )


def _with_promotion(run: Run, promotion: PromotionResult) -> Run:
    """Add whether the model is served, and the comparisons that the gate went by."""
    comparisons = {found["against"].replace(" ", "_"): found for found in promotion.comparisons}
    return replace(run, metrics=run.metrics | _metrics({"gate": comparisons})).with_tags(
        name=promotion.name,
        promotion=promotion.status,
        reasons=" ".join(promotion.reasons) or None,
        in_service_key=promotion.in_service.name if promotion.in_service else None,
    )


def _describe_trial(number: int, trial: Trial) -> Run:
    params = _params(flatten({"train": trial.settings}))
    status = "FAILED" if trial.valid is None else "FINISHED"
    return Run(f"trial {number}", status, params, _metrics({"valid": trial.valid or {}}))


def _describe_cell(cell: Mapping[str, Any]) -> Run:
    run = describe_model(cell["row"], cell["path"]) if cell["path"] else Run(cell["row"], "FAILED")
    return run.with_tags(**{label: cell[label] for label in ("recipe", "case", "row", "seed", "fold")})


def _params(settings: Iterable[tuple[str, Any]]) -> dict[str, str]:
    return {_as_name(name): _as_text(value) for name, value in settings if value is not None}


def _metrics(tree: Mapping[str, Any]) -> dict[str, float]:
    return {_as_name(name): float(value) for name, value in flatten(tree) if isinstance(value, int | float)}


def _as_name(name: str) -> str:
    """Spell a name in MLflow's few characters. Its own metrics, too, are called ndcg_at_10."""
    return re.sub(r"[^\w. -]", "_", name.replace("@", "_at_"))[:MAX_NAME_LENGTH]


def _as_text(value: object) -> str:
    return hide_secrets(str(value) if isinstance(value, str | Path) else json.dumps(value, ensure_ascii=False))
