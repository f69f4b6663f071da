"""The steps of `train`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flows.jobs.prepare import prepare_dataset
from flows.report.summary import model_markdown, promotion_markdown
from flows.runtime.floors import check_metric_names, missed_floors, parse_floors
from flows.runtime.gate_stage import GATE, gate_plan
from flows.runtime.model_stages import MODEL
from flows.runtime.plan import Plan, make_plan
from flows.runtime.progress import log_warnings
from flows.runtime.promotion import Promotion, describe_service, require_not_rejected
from flows.runtime.references import find_artifact, find_dataset_of, find_model
from flows.runtime.request import Request
from flows.runtime.results import Prepared, PromotionResult, StageResult, Trained, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.plan import DATASET
from pipeline.store.latest import LatestName, read_latest
from recmodels.data.dataset_folder import read_manifest
from recmodels.data.model_folder import REPORTED
from recmodels.recommender import PAIR_TASKS

# What a model has in place of the gate's result, if it does not go through the gate.
_NOT_GATED: Mapping[str, Any] = {"reasons": [], "comparisons": [], "warnings": [], "is_data_suspect": False}


class TrainJob(Job[Trained]):
    """Prepares a dataset, trains and evaluates a model on it, and makes both the recipe's latest."""

    command = "train"

    def __init__(self, request: Request) -> None:
        self.request, self.plan = request, make_plan(request)
        self.plans = [self.plan]
        assert self.plan.model
        self._spec, promotion = self.plan.model, self.plan.promotion
        self._spec.warn_of_unused_settings()
        self._floors = parse_floors(promotion.recipe.latest.floors() if promotion else self.plan.floors)
        if promotion:
            # Only the data tells which of the two tasks `auto` is.
            self._check_floors(*(PAIR_TASKS if promotion.recipe.task == "auto" else [promotion.recipe.task]))

    def run(self, runner: Runner) -> Trained:
        return require_not_rejected(self.promote(train_and_evaluate(self.plan, runner, self.prepare(runner)), runner))

    def prepare(self, runner: Runner) -> Prepared:
        """Build the dataset, and refuse a floor on a metric that its task does not have."""
        prepared = prepare_dataset(self.plan, runner)
        self._check_floors(read_manifest(prepared.path)["task"])
        return prepared

    def promote(self, trained: Trained, runner: Runner) -> Trained:
        """Make a model its recipe's latest unless a floor or the gate rejects it, and add that to the result."""
        log_warnings(trained.warnings)
        reasons = list(missed_floors(self._floors, trained))
        if not (promotion := self.plan.promotion):
            # A prepared dataset has no name to move, but its recipe's floors still hold.
            if reasons:
                raise RecmillError(
                    "\n".join([*reasons, f"Look into the data or the model, which is in {trained.path}."])
                )
            return trained
        root, name = self.request.store_root, LatestName(promotion.name, self._spec.name)
        gate, stages = self._run_gate(promotion, trained, self._in_service(name), runner)
        log_warnings(gate["warnings"])
        reasons += gate["reasons"]
        result = PromotionResult(
            name=str(name),
            status=promotion.promote_model(trained.path, self._spec, reasons),
            in_service=self._in_service(name),
            summary=describe_service(root, name),
            **{**gate, "reasons": reasons},
        )
        if result.status == "held":
            log.warning("%s", result.summary)
        return replace(trained, stages=[*trained.stages, *stages], promotion=result)

    def _check_floors(self, *tasks: str) -> None:
        if self._floors:
            cutoffs = str(self._spec.settings["cutoffs"])
            names = (name for task in tasks for name in self.request.catalog.validation_metrics(task, cutoffs))
            check_metric_names(self._floors, dict.fromkeys(names))

    def _in_service(self, name: LatestName) -> Path | None:
        location = read_latest(self.request.store_root, name)
        return location.folder if location and location.folder.is_dir() else None

    def _run_gate(
        self, promotion: Promotion, trained: Trained, in_service: Path | None, runner: Runner
    ) -> tuple[Mapping[str, Any], list[StageResult]]:
        """Return the gate's result, with the keys of _NOT_GATED, and what became of its stage."""
        root, data_dir = self.request.store_root, self.request.data_dir
        if in_service == trained.path or not promotion.uses_gate(root, self._spec):
            return _NOT_GATED, []
        folders = [find_artifact(str(folder), data_dir, check="sizes") for folder in (trained.path, trained.dataset)]
        warnings = []
        if in_service:
            try:
                served = find_artifact(str(in_service), data_dir, check="quick")
                model = find_model(str(in_service), data_dir, check="sizes")
                folders += [served, find_dataset_of(model, data_dir, check="quick")]
            except RecmillError as error:
                warnings.append(f"The model in service is not compared. {str(error).splitlines()[0]}")
        outcomes = runner.run(gate_plan(root, folders, promotion.recipe.latest.tolerance, self.request.device))
        found = {key: outcomes[GATE].artifact.manifest[key] for key in _NOT_GATED}
        return found | {"warnings": [*warnings, *found["warnings"]]}, stage_results(outcomes)

    def summary(self, result: Trained) -> str:
        promotion = [promotion_markdown(result.promotion)] if result.promotion else []
        return "\n\n".join([*promotion, model_markdown(result, self._spec.name)])

    def flow_parameters(self) -> dict[str, Any]:
        request = self.request
        return {"recipe": request.recipe, "model": request.model, **request.flow_parameters(), "refresh": False}


def train_and_evaluate(plan: Plan, runner: Runner, prepared: Prepared | None = None) -> Trained:
    """Run a plan that has a model. The stages that `prepared` has just run keep the status that they had there."""
    outcomes = runner.run(plan)
    stages = {stage.name: stage for stage in (*stage_results(outcomes), *(prepared.stages if prepared else ()))}
    model = outcomes[MODEL].artifact
    return Trained(
        path=model.path,
        stages=list(stages.values()),
        dataset=plan.dataset or outcomes[DATASET].artifact.path,
        **{name: model.manifest[name] for name in REPORTED},
    )
