"""The steps of `prepare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flows.report.summary import data_card_markdown, stages_markdown
from flows.runtime.plan import Plan, make_plan
from flows.runtime.progress import log_warnings
from flows.runtime.request import Request, StrPath
from flows.runtime.results import Prepared, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.stages.audit.freshness import require_fresh
from pipeline.stages.audit.stage import recorded_warnings
from pipeline.stages.plan import DATASET
from recmodels.data.dataset_folder import read_manifest


class PrepareJob(Job[list[Prepared]]):
    """Builds the dataset of each recipe, with the rest of the request shared between them."""

    command = "prepare"

    def __init__(self, recipes: Sequence[StrPath], request: Request) -> None:
        if not recipes:
            raise RecmillError("There is no recipe to prepare.\nGive at least one.")
        self.request, self._recipes = request, [os.fspath(recipe) for recipe in recipes]
        self.plans = [make_plan(replace(request, recipe=recipe)) for recipe in self._recipes]

    @property
    def subject(self) -> str:
        return " ".join(Path(recipe).stem for recipe in self._recipes)

    def run(self, runner: Runner) -> list[Prepared]:
        return runner.map(lambda plan: prepare_dataset(plan, runner), self.plans)

    def summary(self, result: list[Prepared]) -> str:
        return "\n\n".join(f"{stages_markdown(dataset)}\n\n{data_card_markdown(dataset.path)}" for dataset in result)

    def flow_parameters(self) -> dict[str, Any]:
        return {"recipe": self._recipes, **self.request.flow_parameters(), "refresh": False}


def prepare_dataset(plan: Plan, runner: Runner) -> Prepared:
    """Build a plan's dataset, and make it the recipe's latest. A dataset given as a folder is left as it is."""
    if plan.dataset:
        log_warnings(recorded_warnings(read_manifest(plan.dataset)))
        return Prepared(path=plan.dataset, stages=[])
    outcomes = runner.run(plan.up_to(DATASET))
    folder = outcomes[DATASET].artifact.path
    log_warnings(recorded_warnings(outcomes[DATASET].artifact.manifest))
    require_fresh(outcomes[DATASET].artifact.manifest)
    if plan.promotion:
        plan.promotion.promote_dataset(folder)
    return Prepared(path=folder, stages=stage_results(outcomes))
