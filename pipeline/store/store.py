"""Look up and build the artifacts of stages. Only this module decides what is cached."""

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
from pipeline.store.artifact import Artifact, write_manifest
from pipeline.store.hashing import HASHES, FileHashes, hash_value
from pipeline.store.integrity import DamagedStageError, find_damaged_file, open_intact
from pipeline.store.location import CACHE, ArtifactLocation, mark_used
from pipeline.store.locks import locked
from pipeline.store.stage import BuildContext, RawInput, Stage, StageOutput, Workers, locking_inputs

KEY_LENGTH = 20
LIBRARIES = ("recmill", "numpy", "polars", "pyarrow", "gensim", "torch", "transformers")

# Large libraries that are first imported by two threads at once can see each other half initialised.
_import_lock = threading.Lock()

Result = TypeVar("Result")


@dataclass(frozen=True)
class StageOutcome:
    """Holds a stage's artifact, whether it was built or cached, and how long that took."""

    artifact: Artifact
    status: Literal["built", "cached"]
    seconds: float


def map_stages(stages: Iterable[Stage], step: Callable[[Stage, dict[str, Result]], Result]) -> dict[str, Result]:
    """Call `step` on each stage in order, and return the results by stage name.

    Args:
        stages: The stages, each after those that it depends on.
        step: A function such as `Store.ensure`, which is given a stage and the results of its upstream stages.
    """
    results: dict[str, Result] = {}
    for stage in stages:
        results[stage.name] = step(stage, {name: results[name] for name in stage.upstream})
    return results


@dataclass(frozen=True)
class Store:
    """Caches the artifacts of stages in a folder.

    Attributes:
        root: The store's folder.
        provenance: The request that is being run. It is saved with each artifact that is built, so that a damaged one
            can be rebuilt.
        marks_used: Whether a lookup counts as a use for garbage collection. A dry run sets it to false.
        workers: What runs the tasks into which a builder divides its work.
    """

    root: Path
    provenance: Mapping[str, Any] = field(default_factory=dict)
    marks_used: bool = True
    workers: Workers = field(default_factory=Workers)

    @property
    def hashes(self) -> FileHashes:
        """Return the store's cache of file hashes."""
        return FileHashes(self.root / HASHES)

    def fresh_hashes(self) -> FileHashes:
        """Return hashes for which each file is read in full, as is needed before anything is made from it."""
        return FileHashes(self.root / HASHES, rereads=True)

    def lookup(self, stage: Stage, upstream: Mapping[str, StageOutcome | None]) -> StageOutcome | None:
        """Return the stage's cached artifact, or None if it is absent or damaged.

        This builds nothing and makes no network request. It reads only the files whose size, times or inode have
        changed since they were last hashed.

        Args:
            stage: The stage to look up.
            upstream: The outcome of each stage that it depends on, or None for one that is not cached.
        """
        started = time.monotonic()
        earlier = {name: outcome.artifact for name, outcome in upstream.items() if outcome}
        if not (location := self.location(stage, earlier)):
            return None
        if self.marks_used:
            mark_used(location.folder)
        artifact = open_intact(location.folder, self.hashes)
        return StageOutcome(artifact, "cached", time.monotonic() - started) if artifact else None

    def ensure(self, stage: Stage, upstream: Mapping[str, StageOutcome]) -> StageOutcome:
        """Return the stage's artifact, after fetching its inputs and building it if it is not cached.

        Args:
            stage: The stage to look up or build.
            upstream: The outcome of each stage that it depends on.

        Raises:
            DamagedStageError: If a stage that it reads turns out to be damaged.
        """
        if cached := self.lookup(stage, upstream):
            return cached
        with locking_inputs(stage.inputs.values()):
            return self._fetch_and_build(stage, upstream)

    def _fetch_and_build(self, stage: Stage, upstream: Mapping[str, StageOutcome]) -> StageOutcome:
        started = time.monotonic()
        earlier = {name: outcome.artifact for name, outcome in upstream.items()}
        location, context = self._prepare_build(stage, earlier)
        with locked(location.lock_file, stage.name):
            if artifact := open_intact(location.folder, self.fresh_hashes()):
                return StageOutcome(artifact, "cached", time.monotonic() - started)
            log.info("%s: building", stage.name)
            with location.building(self.provenance, context.fingerprints):
                manifest = self._build(stage, context, earlier, location.key)
        seconds = time.monotonic() - started
        log.info("%s: built in %.1f s", stage.name, seconds)
        return StageOutcome(Artifact(location.folder, manifest), "built", seconds)

    def build_shard(self, stage: Stage, upstream: Mapping[str, StageOutcome], number: int, count: int) -> None:
        """Do shard `number` of `count` of a stage's work. It writes only to the stage's cache, so needs no lock."""
        if stage.shard and not self.lookup(stage, upstream):
            _, context = self._prepare_build(stage, {name: outcome.artifact for name, outcome in upstream.items()})
            import_object(stage.shard)(context, number, count, **stage.settings, **stage.options)

    def location(self, stage: Stage, earlier: Mapping[str, Artifact]) -> ArtifactLocation | None:
        """Return where the stage's artifact belongs, or None if an input has not been fetched or built yet."""
        if not stage.upstream <= earlier.keys():
            return None
        inputs = self.fingerprints(stage, earlier)
        if None in inputs.values():
            return None
        return ArtifactLocation(self.root, stage.name, _compute_key(stage, inputs, earlier))

    def fingerprints(
        self, stage: Stage, earlier: Mapping[str, Artifact], hashes: FileHashes | None = None
    ) -> dict[str, str | None]:
        """Return the hash or key of each input, with None for one that has not been fetched or built yet."""

        def fingerprint(source: StageOutput | RawInput) -> str | None:
            if not isinstance(source, StageOutput):
                return source.fingerprint(hashes or self.hashes)
            if source.stage not in earlier:
                return None
            return earlier[source.stage].hash_of(source.file) if source.file else earlier[source.stage].fingerprint

        return {name: fingerprint(source) for name, source in stage.inputs.items()}

    def _prepare_build(self, stage: Stage, earlier: Mapping[str, Artifact]) -> tuple[ArtifactLocation, BuildContext]:
        """Fetch the raw inputs, hash all inputs in full, and return the stage's location and its builder's context."""
        paths = {}
        for name, source in stage.inputs.items():
            if isinstance(source, StageOutput):
                paths[name] = earlier[source.stage].path / source.file
            else:
                paths[name] = source.fetch(self.hashes)
        hashes = self.fresh_hashes()
        _check_upstream(stage, earlier, hashes)
        inputs = self.fingerprints(stage, earlier, hashes)
        location = ArtifactLocation(self.root, stage.name, _compute_key(stage, inputs, earlier))
        described = {name: earlier[name] for name in stage.describes}
        context = BuildContext(
            inputs=paths,
            fingerprints=inputs,
            described=described,
            out=location.staging_folder,
            cache=self.root / CACHE / stage.name,
            work=location.work_folder,
            hashes=self.hashes,
            workers=self.workers,
        )
        return location, context

    def _build(self, stage: Stage, context: BuildContext, earlier: Mapping[str, Artifact], key: str) -> dict[str, Any]:
        """Run the builder, check that no input changed meanwhile, and write and return the manifest."""
        report = import_object(stage.builder)(context, **stage.settings, **stage.options)
        if context.scratch.exists():
            shutil.rmtree(context.scratch)
        try:
            _check_upstream(stage, earlier, self.hashes)
            for name, fingerprint in self.fingerprints(stage, earlier).items():
                if fingerprint != context.fingerprints[name]:
                    raise RecmillError(
                        f"{context.inputs[name]} changed while it was being read.\nRun again once it is complete."
                    )
        except RecmillError:
            # A later build must not resume from a checkpoint that was trained on other rows.
            shutil.rmtree(context.work, ignore_errors=True)
            raise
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


def _check_upstream(stage: Stage, earlier: Mapping[str, Artifact], hashes: FileHashes) -> None:
    # Whole artifacts are checked, since a builder that is given one table of a dataset may open those beside it.
    for name in sorted({source.stage for source in stage.inputs.values() if isinstance(source, StageOutput)}):
        if file := find_damaged_file(earlier[name], hashes):
            raise DamagedStageError(
                f"{file} is damaged, so {stage.name} cannot be built from it.\n"
                "Run again to rebuild it. If that keeps happening, check the disk."
            )


def import_object(name: str) -> Any:
    """Import "module:name", while no other stage imports anything."""
    with _import_lock:
        return pkgutil.resolve_name(name)


def _compute_key(stage: Stage, inputs: Mapping[str, str | None], earlier: Mapping[str, Artifact]) -> str:
    described = {name: earlier[name].key for name in stage.describes}
    return hash_value([stage.name, stage.version, stage.settings, inputs, described])[:KEY_LENGTH]


@cache
def _library_versions() -> dict[str, str]:
    from importlib.metadata import distributions

    return {name: found.version for name in LIBRARIES for found in distributions(name=name)}
