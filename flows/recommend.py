"""Recommendations: everyone's as a stage, and one user's with the reasons."""

import shutil
from pathlib import Path

from flows.plan import Plan, training_errors
from flows.result import Prepared, stage_results, stages_summary
from flows.work import Execute, Work
from pipeline.store.atomic import atomic_replace
from pipeline.store.local_inputs import LocalFolder
from pipeline.store.stage import BuildContext, Stage, StageReport
from pipeline.store.store import Store

RECOMMEND, FILE = "recommend", "recommendations.parquet"


def recommending(root: Path, model: Path, top: int, device: str, out: Path | None) -> Work[Prepared]:
    return Work(
        RECOMMEND,
        model.name,
        [recommendation_plan(root, model, top, device)],
        lambda runner: recommend_to_all(runner.execute, root, model, top, device, out),
        stages_summary,
    )


def recommendation_plan(root: Path, model: Path, top: int, device: str) -> Plan:
    files = sorted(file for pattern in ("*.npz", "*.parquet", "model.json") for file in model.glob(pattern))
    stage = Stage(
        RECOMMEND, 1, f"{__name__}:build", {"model": LocalFolder(model, files)}, {"top": top}, {"device": device}
    )
    return Plan(Store(root, {"command": RECOMMEND, "folder": str(model), "top": top}), [stage])


def recommend_to_all(execute: Execute, root: Path, model: Path, top: int, device: str, out: Path | None) -> Prepared:
    """`path` is the Parquet file. A job that is reading `out` goes on with the old one."""
    outcomes = execute(recommendation_plan(root, model, top, device))
    file = outcomes[RECOMMEND].artifact.path / FILE
    if out:
        with atomic_replace(out) as draft:
            shutil.copyfile(file, draft)
    return Prepared(path=out or file, stages=stage_results(outcomes))


def build(context: BuildContext, top: int, device: str) -> StageReport:
    from recmodels.serving.model import Recommender

    with training_errors():
        context.rows[FILE] = Recommender(context.inputs["model"], device).write_all(context.out / FILE, top)
    return {}
