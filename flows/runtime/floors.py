"""Floors: the bounds that a recipe sets on a model's validation metrics."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flows.runtime.results import Trained
from pipeline.errors import RecmillError

# Each of these latest.* settings bounds one metric. latest.min and latest.max bound any.
FLOORS = {"min_auc": "auc", "min_ndcg": "ndcg@10", "max_logloss": "logloss", "max_rmse": "rmse", "max_mae": "mae"}
# Under `labels` and `ratings`, a metric of the whole catalogue is named with this prefix.
CATALOGUE = "catalogue_"


@dataclass(frozen=True)
class Floor:
    """A bound on one metric, and the setting that gives it."""

    setting: str
    metric: str
    bound: float
    is_minimum: bool


def parse_floors(settings: Mapping[str, Any]) -> list[Floor]:
    """Return the floors in what `LatestSettings.floors` gives, or a dataset's manifest has of it."""
    floors = [
        Floor(f"latest.{name}", metric, settings[name], name.startswith("min"))
        for name, metric in FLOORS.items()
        if settings.get(name) is not None
    ]
    for side in ("min", "max"):
        for metric, bound in settings.get(side, {}).items():
            floors.append(Floor(f"latest.{side}.{metric}", metric.lower(), bound, side == "min"))
    return floors


def check_metric_names(floors: Collection[Floor], names: Collection[str]) -> None:
    """Refuse a floor on a metric that is not among the names."""
    for floor in (floor for floor in floors if floor.metric not in names):
        name, _, cutoff = floor.metric.partition("@")
        remedy = "Correct or remove it."
        if cutoff.isdecimal() and f"{name}@20" in names:
            remedy = f"Add --set train.cutoffs={cutoff}."
        raise RecmillError(f"{floor.setting} does not apply: the model has {', '.join(names)}.\n{remedy}")


def missed_floors(floors: Collection[Floor], trained: Trained) -> Iterator[str]:
    """Yield a sentence for each floor that a model misses."""
    catalogue = trained.breakdown.get("valid_catalogue", {})
    metrics = trained.metrics["valid"] | {CATALOGUE + name: value for name, value in catalogue.items() if "@" in name}
    # The catalogue is not ranked if train.catalogue_users is 0.
    check_metric_names(floors, metrics)
    for floor in floors:
        value = metrics[floor.metric]
        if not (value >= floor.bound if floor.is_minimum else value <= floor.bound):
            yield f"The {floor.metric} of the validation rows is {value:.4f}, and {floor.setting} is {floor.bound:g}."
