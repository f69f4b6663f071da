"""Jobs, and the runners that build their plans. The one that makes Prefect tasks is in prefect_runner.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from flows.runtime.plan import Plan
from flows.runtime.request import Request
from pipeline.progress import log, reporting_silent_steps
from pipeline.sources.download.remote_file import DEFAULT_MAX_AGE_HOURS, refresh
from pipeline.sources.snapshots.snapshot import refresh_snapshots
from pipeline.store.integrity import DamagedStageError, find_damaged_file
from pipeline.store.store import StageOutcome, map_stages

Item = TypeVar("Item")
Result = TypeVar("Result")
# The keys are the names of the stages.
Outcomes = Mapping[str, StageOutcome]


class Runner(ABC):
    """Builds the stages of a plan that are not in the store."""

    def run(self, plan: Plan, reads_result: bool = False) -> Outcomes:
        """Return the outcome of every stage, and build again those that turn out to be damaged.

        Args:
            plan: The stages.
            reads_result: Whether the caller copies the last stage's files, which are then hashed in full if cached.
        """
        if reads_result and (result := plan.lookup().get(plan.stages[-1].name)):
            # This corrects the saved hashes, by which the next lookup goes.
            find_damaged_file(result.artifact, plan.store.fresh_hashes())
        # Hard links share a damaged file between stages, and an attempt may find it in only one of them.
        for _ in plan.stages:
            with suppress(DamagedStageError):
                return self._attempt(plan)
        return self._attempt(plan)

    def _attempt(self, plan: Plan) -> Outcomes:
        cached = plan.lookup()
        if len(cached) == len(plan.stages):
            return cached
        with reporting_silent_steps():
            return self.build(plan, cached)

    @abstractmethod
    def build(self, plan: Plan, cached: Outcomes) -> Outcomes:
        """Run a plan of which only the `cached` stages are in the store."""

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Call `function` on parts of a job that do not depend on each other. A cluster runs them side by side."""
        return [function(item) for item in items]


class LocalRunner(Runner):
    """Builds one stage after another in this process."""

    def build(self, plan: Plan, cached: Outcomes) -> Outcomes:
        if plan.heading:
            log.info("%s", plan.heading)
        return map_stages(plan.stages, plan.store.ensure)


class NotCachedError(Exception):
    """A CacheOnlyRunner met a stage that has to be built."""


class CacheOnlyRunner(Runner):
    """Builds nothing, and so finds out whether a job needs a flow at all."""

    def build(self, plan: Plan, cached: Outcomes) -> Outcomes:
        raise NotCachedError


class Job(ABC, Generic[Result]):
    """The steps of one command. Its constructor plans them, and so raises every mistake that it can see."""

    # This is also the name of the job's flow, and of that flow's module.
    command: ClassVar[str]
    request: Request
    # Between them, they name every raw input of the job.
    plans: Sequence[Plan]

    @property
    def subject(self) -> str:
        """What the job works on, for the name of its flow run."""
        return f"{Path(self.request.recipe).stem} {self.request.model or ''}"

    def refresh_sources(self, default_hours: float = DEFAULT_MAX_AGE_HOURS) -> dict[str, str]:
        """Ask the hosts for changes, once for the whole job, and return their answers by file."""
        files = [file for plan in self.plans for file in plan.downloads]
        inputs = [source for plan in self.plans for stage in plan.stages for source in stage.inputs.values()]
        hashes = self.plans[0].store.hashes
        return refresh_snapshots(inputs, hashes) | refresh(files, hashes, default_hours)

    @abstractmethod
    def run(self, runner: Runner) -> Result:
        """Take all steps. It may be called again after a runner has given up."""

    @abstractmethod
    def summary(self, result: Result) -> str:
        """Describe the result in Markdown."""

    @abstractmethod
    def flow_parameters(self) -> dict[str, Any]:
        """Return the arguments with which the job's flow does the same job, once the sources are refreshed."""
