"""What the jobs share that add one stage to a dataset, which is given either as a recipe or ready made."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flows.jobs.prepare import prepare_dataset
from flows.runtime.model_stages import Input
from flows.runtime.plan import Plan, make_plan
from flows.runtime.references import find_artifact, is_recipe
from flows.runtime.request import Request
from flows.runtime.results import StageResult, stage_results
from flows.runtime.runner import Job, Result, Runner
from pipeline.config.recipe_file import check_setting_name, setting_names
from pipeline.errors import RecmillError
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import Artifact
from pipeline.store.integrity import ArtifactInput
from pipeline.store.stage import Stage, StageOutput


class DatasetJob(Job[Result]):
    """Prepares the request's dataset if that is a recipe, and builds the stage that a subclass gives to `add_stage`."""

    # The dataset as a stage's input, which gives the same key in both cases, and the names of its files.
    dataset: Input
    files: Collection[str]

    def __init__(self, request: Request) -> None:
        if is_recipe(request.recipe):
            self.request, plan = request, make_plan(request)
            self.dataset, self.files = StageOutput(DATASET), plan.stages[-1].inputs
            # Trying other vectors must not change the dataset that jobs read by the recipe's name.
            self.plans = [replace(plan, store=request.open_store(command=self.command), promotion=None)]
            return
        found = find_artifact(request.recipe, request.data_dir, DATASET, check="quick")
        # A name may have moved by the time that the stage is repaired.
        self.request = request = replace(request, recipe=str(found.path))
        self.dataset, self.files = ArtifactInput(found), found.manifest["files"]
        store = request.open_store(command=self.command)
        self.plans = [Plan(store, [], found.path, train_values=_train_values(request))]

    def add_stage(self, stage: Stage) -> None:
        """End the plan with this stage."""
        self.plans = [replace(self.plans[0], stages=[*self.plans[0].stages, stage])]

    def build(self, runner: Runner, reads_result: bool = False) -> tuple[Path, Artifact, list[StageResult]]:
        """Return the dataset's folder, the added stage's artifact, and what became of every stage."""
        [plan] = self.plans
        prepared = prepare_dataset(plan, runner)
        name = plan.stages[-1].name
        outcome = runner.run(plan, reads_result)[name]
        return prepared.path, outcome.artifact, [*prepared.stages, *stage_results({name: outcome})]

    def flow_parameters(self) -> dict[str, Any]:
        return {"recipe": self.request.recipe, **self.request.flow_parameters(), "refresh": False}


def _train_values(request: Request) -> Mapping[str, Any]:
    """Return the train.* overrides, and refuse those that would change a finished dataset."""
    for key in request.overrides.keys() - {"download.offline"}:
        check_setting_name(key, setting_names(request.catalog.setting_names(None)))
        if not key.startswith("train."):
            raise RecmillError(f"{key} cannot change a finished dataset.\nGive a recipe in place of {request.recipe}.")
    return {key.removeprefix("train."): value for key, value in request.overrides.items() if key.startswith("train.")}
