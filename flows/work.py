"""What a command does, apart from whether it runs in this process, as a Prefect flow or on a cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from flows.plan import Plan
from pipeline.sources.download.remote_file import DEFAULT_MAX_AGE_HOURS, RemoteFile, refresh
from pipeline.store.store import StageOutcome

Result = TypeVar("Result")
# By the name of the stage.
Outcomes = Mapping[str, StageOutcome]
Execute = Callable[[Plan], Outcomes]


@dataclass(frozen=True)
class Runner:
    execute: Execute
    # Like the built-in, for parts that do not need each other. On a cluster they run side by side.
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]] = map


@dataclass(frozen=True)
class Work(Generic[Result]):
    command: str
    subject: str
    # Between them, they name every raw input.
    plans: Sequence[Plan]
    # It may be called again after giving up on a plan.
    steps: Callable[[Runner], Result]
    # In Markdown.
    summary: Callable[[Result], str]

    def refresh(self, default_hours: float = DEFAULT_MAX_AGE_HOURS) -> dict[str, str]:
        """Once for the whole command, so that all its parts see the same sources."""
        files: list[RemoteFile] = [file for plan in self.plans for file in plan.downloads]
        return refresh(files, self.plans[0].store.hashes, default_hours)
