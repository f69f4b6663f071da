"""The audit as a whole: as the stage before a dataset is published, and for a finished folder."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from pipeline.config.recipe import Audit
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.stages.assemble import account_of
from pipeline.stages.audit.checks import CHECKS
from pipeline.stages.audit.figures import Figures, broken_bounds, measure
from pipeline.stages.audit.subject import AuditedDataset
from pipeline.store.artifact import read_manifest
from pipeline.store.hashing import hash_file
from pipeline.store.stage import BuildContext, StageReport

_UNREADABLE = (OSError, pa.ArrowException, pl.exceptions.PolarsError, KeyError)


def build(context: BuildContext, recipe: dict[str, Any]) -> StageReport:
    verdict = judge(AuditedDataset(context.inputs, account_of(context, recipe)), Audit(**recipe["audit"]))
    if faults := [fault for found in verdict["checks"].values() for fault in found]:
        raise RecmillError(
            f"The audit failed: {'; '.join(faults)}.\nNo dataset was published. Mend the data or the recipe."
        )
    figures = verdict["figures"]
    log.info(
        "audit: passed, with %d cold users and %d cold items", figures["cold_user_count"], figures["cold_item_count"]
    )
    return {"audit": verdict}


def audit_folder(folder: Path, bounds: Mapping[str, Any]) -> StageReport:
    """`bounds` override those of the dataset's own recipe."""
    manifest = read_manifest(folder)
    if not manifest or manifest.get("stage") != "dataset" or "audit" not in manifest.get("recipe", {}):
        raise RecmillError(
            f"{folder} is not a dataset folder: it has no dataset's manifest.json.\n"
            "Give the path that recmill prepare prints."
        )
    files = {name: folder / name for name in manifest["files"]}
    return judge(AuditedDataset(files, manifest), Audit(**manifest["recipe"]["audit"] | dict(bounds)), files_unchanged)


def files_unchanged(data: AuditedDataset) -> Iterator[str]:
    for name, path in data.files.items():
        if not path.is_file():
            yield f"{name} is missing"
        elif hash_file(path) != data.manifest["files"][name]["sha256"]:
            yield f"{name} has changed since it was written"


def judge(data: AuditedDataset, bounds: Audit, *more_checks: Callable[[AuditedDataset], Iterator[str]]) -> StageReport:
    """`checks` has each check's faults, by its name."""
    figures: Figures = {}

    def within_bounds(data: AuditedDataset) -> Iterator[str]:
        figures.update(measure(data))
        yield from broken_bounds(figures, bounds)

    checks: dict[str, list[str]] = {}
    for check in (*more_checks, *CHECKS, within_bounds):
        faults = checks[check.__name__] = []
        try:
            faults.extend(check(data))
        except _UNREADABLE as error:
            # One damaged table must not hide what the other checks find.
            faults.append(f"it could not be checked ({type(error).__name__}: {str(error).splitlines()[0][:200]})")
    return {"passed": not any(checks.values()), "checks": checks, "figures": figures}
