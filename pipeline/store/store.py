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
from pipeline.store.artifact import Artifact
from pipeline.store.artifact import open_artifact
from pipeline.store.artifact import write_manifest
from pipeline.store.hashing import FileHashes
from pipeline.store.hashing import hash_value
from pipeline.store.location import CACHE
from pipeline.store.location import ArtifactLocation
from pipeline.store.location import mark_used
from pipeline.store.locks import locked
from pipeline.store.stage import BuildContext
from pipeline.store.stage import RawInput
from pipeline.store.stage import Stage
from pipeline.store.stage import StageOutput

KEY_LENGTH = 20
LIBRARIES = ("recmill", "numpy", "polars", "pyarrow", "gensim", "torch", "transformers")

# Large libraries that are first imported by two threads at once can see each other half initialised.
_importing = threading.Lock()

Result = TypeVar("Result")


@dataclass(frozen=True)
class StageOutcome:
    artifact: Artifact
    status: Literal["built", "cached"]
    seconds: float


def map_stages(stages: Iterable[Stage], step: Callable[[Stage, dict[str, Result]], Result]) -> dict[str, Result]:
    """Call `step` on each stage in turn, with what it returned for the stages that this one reads."""
    results: dict[str, Result] = {}
    for stage in stages:
        results[stage.name] = step(stage, {name: results[name] for name in stage.upstream})
    return results


@dataclass(frozen=True)
class Store:
    root: Path
    # What was asked for. It is kept beside each artifact that is built, so that a damaged one can be had again.
    provenance: Mapping[str, Any] = field(default_factory=dict)
    # A dry run does not count as a use of what it finds.
    marks_used: bool = True

    @property
    def hashes(self) -> FileHashes:
        return FileHashes(self.root / ".hashes")

    def lookup(self, stage: Stage, upstream: Mapping[str, StageOutcome | None]) -> StageOutcome | None:
        """The stage's artifact if it is there and whole. Builds nothing and makes no request."""
        started = time.monotonic()
        earlier = {name: outcome.artifact for name, outcome in upstream.items() if outcome}
        if not (location := self.location(stage, earlier)):
            return None
        if self.marks_used:
            mark_used(location.folder)
        artifact = open_artifact(location.folder)
        return StageOutcome(artifact, "cached", time.monotonic() - started) if artifact else None

    def ensure(self, stage: Stage, upstream: Mapping[str, StageOutcome]) -> StageOutcome:
        """The stage's artifact, built first unless it is there."""
        if cached := self.lookup(stage, upstream):
            return cached
        started = time.monotonic()
        earlier = {name: outcome.artifact for name, outcome in upstream.items()}
        location, context = self._job(stage, earlier)
        with locked(location.lock_file, stage.name):
            if artifact := open_artifact(location.folder):
                return StageOutcome(artifact, "cached", time.monotonic() - started)
            log.info("%s: building", stage.name)
            with location.drafting(self.provenance):
                manifest = self._build(stage, context, earlier, location.key)
        seconds = time.monotonic() - started
        log.info("%s: built in %.1f s", stage.name, seconds)
        return StageOutcome(Artifact(location.folder, manifest), "built", seconds)

    def build_shard(self, stage: Stage, upstream: Mapping[str, StageOutcome], number: int, count: int) -> None:
        """One share of the work that `ensure` would do. It writes only to the stage's cache, so it needs no lock."""
        if stage.shard and not self.lookup(stage, upstream):
            _, context = self._job(stage, {name: outcome.artifact for name, outcome in upstream.items()})
            _function(stage.shard)(context, number, count, **stage.settings, **stage.options)

    def location(self, stage: Stage, earlier: Mapping[str, Artifact]) -> ArtifactLocation | None:
        """Where its artifact belongs. None while an input has yet to be fetched or built."""
        if not stage.upstream <= earlier.keys() or None in (inputs := self.fingerprints(stage, earlier)).values():
            return None
        return ArtifactLocation(self.root, stage.name, _key(stage, inputs, earlier))

    def fingerprints(self, stage: Stage, earlier: Mapping[str, Artifact]) -> dict[str, str | None]:
        """None for an input that has yet to be fetched or built."""

        def of(source: StageOutput | RawInput) -> str | None:
            if not isinstance(source, StageOutput):
                return source.fingerprint(self.hashes)
            if source.stage not in earlier:
                return None
            return earlier[source.stage].hash_of(source.file) if source.file else earlier[source.stage].fingerprint

        return {name: of(source) for name, source in stage.inputs.items()}

    def _job(self, stage: Stage, earlier: Mapping[str, Artifact]) -> tuple[ArtifactLocation, BuildContext]:
        paths = {
            name: earlier[source.stage].path / source.file
            if isinstance(source, StageOutput)
            else source.fetch(self.hashes)
            for name, source in stage.inputs.items()
        }
        inputs = self.fingerprints(stage, earlier)
        location = ArtifactLocation(self.root, stage.name, _key(stage, inputs, earlier))
        described = {name: earlier[name] for name in stage.describes}
        return location, BuildContext(
            paths, inputs, described, location.draft, self.root / CACHE / stage.name, location.work
        )

    def _build(self, stage: Stage, context: BuildContext, earlier: Mapping[str, Artifact], key: str) -> dict[str, Any]:
        report = _function(stage.builder)(context, **stage.settings, **stage.options)
        for name, now in self.fingerprints(stage, earlier).items():
            if now != context.fingerprints[name]:
                # Epochs on other rows must not be carried on from.
                shutil.rmtree(context.work, ignore_errors=True)
                raise RecmillError(
                    f"{context.inputs[name]} changed while it was being read.\nRun again once it is complete."
                )
        description = {
            "stage": stage.name,
            "stage_version": stage.version,
            "key": key,
            "settings": stage.settings,
            "inputs": context.fingerprints,
            "rows": context.rows,
            "libraries": _library_versions(),
            **report,
        }
        return write_manifest(context.out, to_jsonable_python(description))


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
