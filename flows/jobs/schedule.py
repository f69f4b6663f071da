"""The steps of a scheduled run."""

from dataclasses import replace
from typing import Any

from flows.jobs.prepare import PrepareJob
from flows.jobs.recommend import RecommendJob
from flows.jobs.train import TrainJob
from flows.outputs.lists import list_output
from flows.runtime.request import Request, StrPath, check_at_least
from flows.runtime.results import Trained
from flows.runtime.runner import Job, Runner
from pipeline.errors import RecmillError


class ScheduledRun:
    """One firing of a schedule: a `prepare` or a `train`, and perhaps everyone's lists after it."""

    def __init__(self, request: Request, recommend: StrPath | None, top: int, table: str | None = None) -> None:
        self.job: Job[Any] = TrainJob(request) if request.model else PrepareJob([request.recipe], request)
        if (promotion := self.job.plans[0].promotion) is None:
            raise RecmillError(f"{request.recipe} is a finished dataset, which never changes.\nSchedule its recipe.")
        self.recipe_name = promotion.name
        output = list_output(recommend, table)
        self.out, self._table, self._top = output.address if output else None, table, check_at_least("top", top, 1)
        if self.out and not request.model:
            raise RecmillError("--recommend needs a model.\nGive --model too.")

    def write_recommendations(self, runner: Runner, trained: Trained) -> Trained:
        """Write every user's list, and return the result with that stage added."""
        request = replace(self.job.request, recipe=str(trained.path))
        lists = RecommendJob(request, self._top, self.out, trust_code=True, table=self._table).run(runner)
        return replace(trained, stages=[*trained.stages, *lists.stages])
