"""When a run's dataset and model become their recipe's latest."""

from dataclasses import dataclass
from typing import Any

from pipeline.config.recipe import Recipe
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import Artifact
from pipeline.store.hashing import hash_value
from pipeline.store.latest import LatestName, move_latest
from pipeline.store.location import ArtifactLocation

FLOORS = {"min_auc": "auc", "min_ndcg": "ndcg@10", "max_logloss": "logloss", "max_rmse": "rmse", "max_mae": "mae"}


@dataclass(frozen=True)
class Promotion:
    recipe: Recipe
    is_scheduled: bool

    @property
    def name(self) -> LatestName:
        assert self.recipe.latest.name
        return LatestName(self.recipe.latest.name)

    def dataset(self, dataset: Artifact) -> None:
        """A dataset exists only if its audit has passed."""
        self._move(self.name, dataset, None)

    def model(self, model: Artifact) -> None:
        valid, settings = model.manifest["metrics"]["valid"], model.manifest["settings"]
        name = LatestName(self.name.recipe, settings["model"])
        for floor, metric in FLOORS.items():
            if (bound := getattr(self.recipe.latest, floor)) is None:
                continue
            if metric not in valid:
                raise RecmillError(f"latest.{floor} does not apply: the model has {', '.join(valid)}.\nRemove it.")
            if not (valid[metric] >= bound if floor.startswith("min") else valid[metric] <= bound):
                raise RecmillError(
                    f"The validation {metric} is {valid[metric]:.4f}, and latest.{floor} is {bound:g}, so latest of "
                    f"{name} stays as it was.\nLook into the data or the model, which is in {model.path}."
                )
        self._move(name, model, settings)

    def _move(self, name: LatestName, artifact: Artifact, training: Any) -> None:
        settings = hash_value([self.recipe.model_dump(exclude={"train", "download"}), training])
        try:
            move_latest(name, ArtifactLocation.of(artifact.path), settings, self.is_scheduled)
        except OSError as error:
            if self.is_scheduled:
                raise
            # Someone who may only read the store still gets what it holds.
            log.warning("latest of %s could not be moved (%s).", name, error.strerror)
