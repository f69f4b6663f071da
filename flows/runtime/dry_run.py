"""What a run would build, and why. Nothing is built, asked for or marked as used."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from flows.runtime.plan import make_plan
from flows.runtime.request import Request
from pipeline.config.recipe_file import changed_settings
from pipeline.sources.snapshots.snapshot import SnapshotTable, distinct_snapshots
from pipeline.store.artifact import Artifact, matches_checksum, read_manifest
from pipeline.store.latest import LatestName, read_latest
from pipeline.store.stage import Stage, StageOutput
from pipeline.store.store import Store


@dataclass(frozen=True)
class PlannedStage:
    """Whether a run would build one stage, and why."""

    name: str
    # A stage may be spared if those before it are rebuilt to the same bytes.
    status: Literal["cached", "build", "may build"]
    causes: list[str]


@dataclass(frozen=True)
class DryRun:
    """What a run would do."""

    path: Path | None
    """This is the result's folder if every stage is cached, and otherwise None."""
    stages: list[PlannedStage]
    """Each stage has a `name`, a `status` ("cached", "build" or "may build") and the `causes` of a build."""
    due: list[str]
    """A run would first ask these downloads, databases and S3 addresses for changes."""


def compare_with_store(request: Request) -> DryRun:
    """Compare a request's plan with the store."""
    plan = make_plan(request)
    plan = replace(plan, store=replace(plan.store, marks_used=False))
    found = {name: outcome.artifact for name, outcome in plan.lookup().items()}
    newest = plan.promotion and read_latest(plan.store.root, LatestName(plan.promotion.name))
    keys = ((newest and read_manifest(newest.folder)) or {}).get("stages", {})
    stages = [_plan_stage(stage, plan.store, found, keys.get(stage.name)) for stage in plan.stages]
    due = sorted({file.remote.file for file in plan.downloads if file.is_due(plan.store.hashes)})
    snapshots = distinct_snapshots(source for stage in plan.stages for source in stage.inputs.values())
    due += [snapshot.name for snapshot in snapshots if snapshot.is_due]
    last = found.get(plan.stages[-1].name)
    return DryRun(last.path if last else None, stages, due)


def _plan_stage(stage: Stage, store: Store, found: Mapping[str, Artifact], key_in_latest: str | None) -> PlannedStage:
    """Explain a stage by its differences from the build behind the latest dataset, or from the most similar build."""
    if stage.name in found:
        return PlannedStage(stage.name, "cached", [])
    if (location := store.location(stage, found)) and (location.provenance_file.exists() or location.folder.exists()):
        return PlannedStage(stage.name, "build", ["its folder is missing or damaged"])
    inputs = store.fingerprints(stage, found)
    waiting = sorted(stage.upstream - found.keys())
    folders = sorted((store.root / stage.name).glob("*"), key=lambda folder: -folder.stat().st_mtime)
    causes_by_key = {
        folder.name: list(_causes(stage, inputs, manifest))
        for folder in folders
        if (manifest := read_manifest(folder)) and matches_checksum(manifest)
    }
    if not causes_by_key:
        return PlannedStage(stage.name, "build", ["it has not been built before"])
    fewest = min(causes_by_key.values(), key=len)
    if causes := fewest and causes_by_key.get(key_in_latest or "", fewest):
        return PlannedStage(stage.name, "build", causes)
    if waiting and "recipe" not in stage.settings:
        return PlannedStage(stage.name, "may build", [f"if the output of {' or '.join(waiting)} changes"])
    return PlannedStage(stage.name, "build", ["it describes the stages before it"])


def _causes(stage: Stage, inputs: Mapping[str, str | None], before: Mapping[str, Any]) -> Iterator[str]:
    """Yield each difference between a stage and the manifest of an earlier build of it."""
    if before["stage_version"] != stage.version:
        yield f"the stage is at version {stage.version}, and was at {before['stage_version']}"
    now = to_jsonable_python(stage.settings)
    if "recipe" in now:
        settings = (before.get("recipe") or before["settings"]["recipe"], now["recipe"])
    elif stage.describes:
        settings = ({}, {})
    else:
        settings = (before["settings"], now)
    for name, (old, new) in changed_settings(*settings).items():
        yield f"{name} is {json.dumps(new, ensure_ascii=False)}, and was {json.dumps(old, ensure_ascii=False)}"
    for name, source in stage.inputs.items():
        if inputs[name] is None and not isinstance(source, StageOutput):
            yield f"{name} has to be {'read from its source' if isinstance(source, SnapshotTable) else 'downloaded'}"
        elif name not in before["inputs"]:
            yield f"it now reads {name}"
        elif inputs[name] not in (None, before["inputs"][name]):
            yield f"{name} has changed"
    for name in before["inputs"].keys() - stage.inputs.keys():
        yield f"it no longer reads {name}"
