"""When a run's dataset and model become their recipe's latest."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flows.runtime.results import Trained
from pipeline.config.recipe import Recipe
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.hashing import hash_value
from pipeline.store.latest import LatestName, move_latest
from pipeline.store.location import ArtifactLocation
from recmodels.spec import ModelSpec

# Each latest.* setting bounds one validation metric.
FLOORS = {"min_auc": "auc", "min_ndcg": "ndcg@10", "max_logloss": "logloss", "max_rmse": "rmse", "max_mae": "mae"}


@dataclass(frozen=True)
class Promotion:
    """Moves the names of one recipe."""

    recipe: Recipe
    is_scheduled: bool

    @property
    def name(self) -> str:
        """The recipe's name in the store."""
        assert self.recipe.latest.name
        return self.recipe.latest.name

    def promote_dataset(self, folder: Path) -> None:
        """Make a dataset the latest. It exists only if its audit has passed, so nothing is left to check."""
        self._move(LatestName(self.name), folder, None)

    def promote_model(self, trained: Trained, spec: ModelSpec) -> None:
        """Make a model the latest, or raise RecmillError if it misses a floor."""
        name = LatestName(self.name, spec.name)
        check_floors(self.recipe.latest.model_dump(), trained, f", so latest of {name} stays as it was")
        self._move(name, trained.path, spec.settings)

    def _move(self, name: LatestName, folder: Path, model_settings: Mapping[str, Any] | None) -> None:
        settings_hash = hash_value([self.recipe.model_dump(exclude={"train", "download"}), model_settings])
        try:
            move_latest(name, ArtifactLocation.of(folder), settings_hash, self.is_scheduled)
        except OSError as error:
            if self.is_scheduled:
                raise
            # Someone who may only read the store still gets what it holds.
            log.warning("latest of %s could not be moved (%s).", name, error.strerror)


def check_floors(floors: Mapping[str, Any], trained: Trained, consequence: str = "") -> None:
    """Raise RecmillError if a validation metric is worse than its latest.* setting allows."""
    valid = trained.metrics["valid"]
    for floor, metric in FLOORS.items():
        if (bound := floors.get(floor)) is None:
            continue
        if metric not in valid:
            raise RecmillError(f"latest.{floor} does not apply: the model has {', '.join(valid)}.\nRemove it.")
        if not (valid[metric] >= bound if floor.startswith("min") else valid[metric] <= bound):
            raise RecmillError(
                f"The {metric} of the validation rows is {valid[metric]:.4f}, "
                f"and latest.{floor} is {bound:g}{consequence}.\n"
                f"Look into the data or the model, which is in {trained.path}."
            )
