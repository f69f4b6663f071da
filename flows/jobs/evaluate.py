"""The steps of `evaluate`."""

import os
from collections.abc import Mapping
from typing import Any

from flows.report.summary import model_markdown
from flows.runtime.model_stages import EVALUATE, evaluate_stage, evaluation_settings
from flows.runtime.plan import Plan
from flows.runtime.progress import log_warnings
from flows.runtime.references import find_artifact, find_dataset_of, find_model
from flows.runtime.request import Request, StrPath
from flows.runtime.results import Evaluated, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import Artifact
from pipeline.store.integrity import ArtifactInput
from pipeline.store.store import Store
from recmodels.data.dataset_folder import INTERACTIONS, ITEMS, USERS
from recmodels.data.model_folder import REPORTED, has_learned_every_split
from recmodels.settings import EVALUATION_SETTINGS, Settings, declared_settings


class EvaluateJob(Job[Evaluated]):
    """Measures the model that the request names, on its own dataset or on another."""

    command = "evaluate"

    def __init__(self, request: Request, dataset: StrPath | None, trust_code: bool) -> None:
        self.request = request
        self._model = model = find_model(request.recipe, request.data_dir, trust_code, check="quick")
        source_hashes = model.source_hashes(request.catalog)
        model.warn_if_source_changed(request.catalog)
        self._settings = _evaluation_settings(request.overrides, model.description["settings"])
        own, self._dataset = self._find_datasets(dataset)
        other = None
        if any(own.hash_of(table) != self._dataset.hash_of(table) for table in (INTERACTIONS, USERS, ITEMS)):
            other = ArtifactInput(self._dataset)
        elif has_learned_every_split(model.path):
            log.warning(
                "An earlier release refitted this model on all rows and kept no weights from before, so these are the "
                "metrics that it recorded. Train the model again to have them computed anew."
            )
        interactions = ArtifactInput(own, INTERACTIONS)
        stage = evaluate_stage(
            model.as_input(),
            interactions,
            self._settings,
            source_hashes,
            request.device,
            model.is_trusted,
            other,
        )
        provenance = {"command": self.command, **self._arguments()}
        self.plans = [Plan(Store(request.store_root, provenance), [stage])]

    @property
    def subject(self) -> str:
        return f"{self._model.name} {self._model.path.name}"

    def run(self, runner: Runner) -> Evaluated:
        outcomes = runner.run(self.plans[0])
        evaluation = outcomes[EVALUATE].artifact
        log_warnings(evaluation.manifest["warnings"])
        return Evaluated(
            path=evaluation.path,
            stages=stage_results(outcomes),
            model=self._model.path,
            dataset=self._dataset.path,
            **{name: evaluation.manifest[name] for name in REPORTED},
        )

    def summary(self, result: Evaluated) -> str:
        return model_markdown(result, self._model.name)

    def flow_parameters(self) -> dict[str, Any]:
        return self.request.flow_parameters() | self._arguments()

    def _arguments(self) -> dict[str, Any]:
        return {
            "model": str(self._model.path),
            "dataset": str(self._dataset.path),
            "settings": {f"train.{name}": value for name, value in self._settings.items()},
            "trust_code": self._model.is_trusted,
        }

    def _find_datasets(self, reference: StrPath | None) -> tuple[Artifact, Artifact]:
        """Return the dataset that the model was trained on, and the one to evaluate it on."""
        data_dir, key = self.request.data_dir, self._model.description["dataset_key"]
        if reference is None:
            own = find_dataset_of(self._model, data_dir, check="sizes")
            return own, own
        given = find_artifact(os.fspath(reference), data_dir, DATASET, check="quick")
        if given.key == key:
            return given, given
        try:
            return find_dataset_of(self._model, data_dir, check="sizes"), given
        except RecmillError:
            raise RecmillError(
                f"The model's own dataset, {key}, is not in the store, so the rows that it has learned are unknown.\n"
                "Prepare or pull that dataset too, or give it as --dataset."
            ) from None


def _evaluation_settings(overrides: Mapping[str, Any], recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that the model was evaluated with, as far as they are not overridden."""
    keys = [f"train.{name}" for name in EVALUATION_SETTINGS]
    for other in overrides.keys() - set(keys):
        raise RecmillError(f"{other} does not change an evaluation.\nOnly {' and '.join(keys)} can be set here.")
    declared, values = declared_settings(Settings), evaluation_settings(recorded)
    return {name: declared[name].parse(overrides.get(f"train.{name}", value)) for name, value in values.items()}
