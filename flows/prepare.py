"""The work of prepare and train: each recipe's dataset, then its model, and the move of their names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from flows.plan import TRAIN, Plan, make_plan
from flows.recommend import recommend_to_all
from flows.request import Request
from flows.result import Prepared, Trained, result_of, summary
from flows.run import carry_out, file_errors
from flows.work import Execute, Runner, Work
from pipeline.errors import RecmillError
from pipeline.stages.plan import DATASET
from recmodels.registry import warn_of_unused


def run(request: Request, with_prefect: bool, dask: str | None = None) -> Prepared | Trained:
    [result] = carry_out(preparing([request]), request.data_dir, with_prefect, dask)
    return result


def preparing(requests: Sequence[Request]) -> Work[list[Prepared | Trained]]:
    """The requests differ only in their recipe."""
    with file_errors():
        plans = [make_plan(request) for request in requests]
    if model := requests[0].model:
        warn_of_unused(model, plans[0].chosen)
    return Work(
        command="train" if model else "prepare",
        subject=" ".join([*(Path(request.recipe).stem for request in requests), model or ""]),
        plans=plans,
        steps=lambda runner: list(runner.map(lambda plan: _build(plan, runner.execute), plans)),
        summary=lambda results: "\n\n".join(summary(result, model) for result in results),
    )


def scheduled_work(request: Request, recommend: Path | None, top: int) -> tuple[str, Work[list[Prepared | Trained]]]:
    """With the recipe's name. Only a model that has become latest makes the recommendations."""
    work = preparing([request])
    [plan] = work.plans
    if plan.promotion is None:
        raise RecmillError(f"{request.recipe} is a finished dataset, which never changes.\nSchedule its recipe.")
    if recommend and (not request.model or recommend.is_dir()):
        raise RecmillError("--recommend needs a model and a file.\nGive --model too, and the name of a Parquet file.")

    def steps(runner: Runner) -> list[Prepared | Trained]:
        [result] = work.steps(runner)
        if recommend:
            done = recommend_to_all(runner.execute, plan.store.root, result.path, top, request.device, recommend)
            result = replace(result, stages=[*result.stages, *done.stages])
        return [result]

    return plan.promotion.name.recipe, replace(work, steps=steps)


def _build(plan: Plan, execute: Execute) -> Prepared | Trained:
    if plan.promotion is None:
        return result_of(plan, execute(plan))
    # The dataset's name moves at once, whatever becomes of the model.
    outcomes = execute(replace(plan, stages=[stage for stage in plan.stages if stage.name != TRAIN]))
    plan.promotion.dataset(outcomes[DATASET].artifact)
    if plan.stages[-1].name == TRAIN:
        outcomes = {**outcomes, TRAIN: execute(plan)[TRAIN]}
        plan.promotion.model(outcomes[TRAIN].artifact)
    return result_of(plan, outcomes)
