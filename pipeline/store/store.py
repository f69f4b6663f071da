"""The artifact store: it alone decides what is cached."""

import pkgutil
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic_core import to_jsonable_python

from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import Artifact, open_artifact, write_manifest
from pipeline.store.hashing import FileHashes, hash_value
from pipeline.store.locks import locked
from pipeline.store.slot import CACHE, Slot, note_use
from pipeline.store.stage import Job, Output, Raw, Stage

KEY_LENGTH = 20
LIBRARIES = ("recmill", "numpy", "polars", "pyarrow", "gensim", "torch", "transformers")

# Large libraries that are first imported by two threads at once can see each other half initialised.
_importing = threading.Lock()

Result = TypeVar("Result")


@dataclass(frozen=True)
class Outcome:
    artifact: Artifact
    status: Literal["built", "cached"]
    seconds: float


def walk(stages: Iterable[Stage], step: Callable[[Stage, dict[str, Result]], Result]) -> dict[str, Result]:
    """Call `step` on each stage in turn, with what it returned for the stages that this one reads."""
    results: dict[str, Result] = {}
    for stage in stages:
        results[stage.name] = step(stage, {name: results[name] for name in stage.upstream})
    return results


@dataclass(frozen=True)
class Store:
    root: Path
    # What was asked for. It is kept beside each artifact that is built, so that a damaged one can be had again.
    order: Mapping[str, Any] = field(default_factory=dict)
    # A dry run does not count as a use of what it finds.
    notes_use: bool = True

    @property
    def hashes(self) -> FileHashes:
        return FileHashes(self.root / ".hashes")

    def lookup(self, stage: Stage, upstream: Mapping[str, Outcome | None]) -> Outcome | None:
        """The stage's artifact if it is there and whole. Builds nothing and makes no request."""
        started = time.monotonic()
        earlier = {name: outcome.artifact for name, outcome in upstream.items() if outcome}
        if not (slot := self.slot(stage, earlier)):
            return None
        if self.notes_use:
            note_use(slot.folder)
        artifact = open_artifact(slot.folder)
        return Outcome(artifact, "cached", time.monotonic() - started) if artifact else None

    def ensure(self, stage: Stage, upstream: Mapping[str, Outcome]) -> Outcome:
        """The stage's artifact, built first unless it is there."""
        if cached := self.lookup(stage, upstream):
            return cached
        started = time.monotonic()
        earlier = {name: outcome.artifact for name, outcome in upstream.items()}
        slot, job = self._job(stage, earlier)
        with locked(slot.lock_file, stage.name):
            if artifact := open_artifact(slot.folder):
                return Outcome(artifact, "cached", time.monotonic() - started)
            log.info("%s: building", stage.name)
            with slot.drafting(self.order):
                manifest = self._build(stage, job, earlier, slot.key)
        seconds = time.monotonic() - started
        log.info("%s: built in %.1f s", stage.name, seconds)
        return Outcome(Artifact(slot.folder, manifest), "built", seconds)

    def build_shard(self, stage: Stage, upstream: Mapping[str, Outcome], number: int, count: int) -> None:
        """One share of the work that `ensure` would do. It writes only to the stage's cache, so it needs no lock."""
        if stage.shard and not self.lookup(stage, upstream):
            _, job = self._job(stage, {name: outcome.artifact for name, outcome in upstream.items()})
            _function(stage.shard)(job, number, count, **stage.settings, **stage.options)

    def slot(self, stage: Stage, earlier: Mapping[str, Artifact]) -> Slot | None:
        """Where its artifact belongs. None while an input has yet to be fetched or built."""
        if not stage.upstream <= earlier.keys() or None in (inputs := self.fingerprints(stage, earlier)).values():
            return None
        return Slot(self.root, stage.name, _key(stage, inputs, earlier))

    def fingerprints(self, stage: Stage, earlier: Mapping[str, Artifact]) -> dict[str, str | None]:
        """None for an input that has yet to be fetched or built."""

        def of(source: Output | Raw) -> str | None:
            if not isinstance(source, Output):
                return source.fingerprint(self.hashes)
            return earlier[source.stage].hash_of(source.file) if source.stage in earlier else None

        return {name: of(source) for name, source in stage.inputs.items()}

    def _job(self, stage: Stage, earlier: Mapping[str, Artifact]) -> tuple[Slot, Job]:
        paths = {
            name: earlier[source.stage].path / source.file if isinstance(source, Output) else source.fetch(self.hashes)
            for name, source in stage.inputs.items()
        }
        inputs = self.fingerprints(stage, earlier)
        slot = Slot(self.root, stage.name, _key(stage, inputs, earlier))
        described = {name: earlier[name] for name in stage.describes}
        return slot, Job(paths, inputs, described, slot.draft, self.root / CACHE / stage.name, slot.work)

    def _build(self, stage: Stage, job: Job, earlier: Mapping[str, Artifact], key: str) -> dict[str, Any]:
        report = _function(stage.builder)(job, **stage.settings, **stage.options)
        for name, now in self.fingerprints(stage, earlier).items():
            if now != job.fingerprints[name]:
                # Epochs on other rows must not be carried on from.
                shutil.rmtree(job.work, ignore_errors=True)
                raise RecmillError(
                    f"{job.inputs[name]} changed while it was being read.\nRun again once it is complete."
                )
        description = {
            "stage": stage.name,
            "stage_version": stage.version,
            "key": key,
            "settings": stage.settings,
            "inputs": job.fingerprints,
            "rows": job.rows,
            "libraries": _library_versions(),
            **report,
        }
        return write_manifest(job.out, to_jsonable_python(description))


def _function(name: str) -> Any:
    with _importing:
        return pkgutil.resolve_name(name)


def _key(stage: Stage, inputs: Mapping[str, str | None], earlier: Mapping[str, Artifact]) -> str:
    described = {name: earlier[name].key for name in stage.describes}
    return hash_value([stage.name, stage.version, stage.settings, inputs, described])[:KEY_LENGTH]


@cache
def _library_versions() -> dict[str, str]:
    from importlib.metadata import distributions

    return {name: found.version for name in LIBRARIES for found in distributions(name=name)}
