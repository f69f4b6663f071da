"""The steps of `train`."""

from typing import Any

from flows.jobs.prepare import prepare_dataset
from flows.report.summary import model_markdown
from flows.runtime.model_stages import MODEL
from flows.runtime.plan import Plan, make_plan
from flows.runtime.progress import log_warnings
from flows.runtime.promotion import check_floors
from flows.runtime.request import Request
from flows.runtime.results import Prepared, Trained, stage_results
from flows.runtime.runner import Job, Runner
from pipeline.stages.plan import DATASET
from recmodels.data.model_folder import REPORTED


class TrainJob(Job[Trained]):
    """Prepares a dataset, trains and evaluates a model on it, and makes both the recipe's latest."""

    command = "train"

    def __init__(self, request: Request) -> None:
        self.request, self.plan = request, make_plan(request)
        self.plans = [self.plan]
        assert self.plan.model
        self._spec = self.plan.model
        self._spec.warn_of_unused_settings()

    def run(self, runner: Runner) -> Trained:
        trained = train_and_evaluate(self.plan, runner, prepare_dataset(self.plan, runner))
        self.promote(trained)
        return trained

    def promote(self, trained: Trained) -> None:
        """Log the model's warnings, and make it its recipe's latest, or raise RecmillError if it misses a floor."""
        log_warnings(trained.warnings)
        if self.plan.promotion:
            self.plan.promotion.promote_model(trained, self._spec)
        else:
            # A prepared dataset has no name to move, but its recipe's floors still hold.
            check_floors(self.plan.floors, trained)

    def summary(self, result: Trained) -> str:
        return model_markdown(result, self._spec.name)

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
