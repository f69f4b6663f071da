"""Run the audit, either as the stage before a dataset is published or on a finished folder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from pipeline import clock
from pipeline.config.schema import RAW_INTERACTIONS, TIMESTAMP
from pipeline.errors import RecmillError
from pipeline.partitioned import Workspace
from pipeline.progress import log
from pipeline.stages import tables
from pipeline.stages.assemble.builder import merge_reports
from pipeline.stages.audit.checks import CHECK_NAMES, CHECKS, describe_offence
from pipeline.stages.audit.data_warnings import WARNINGS
from pipeline.stages.audit.dataset import READ_ERRORS, AuditedDataset
from pipeline.stages.audit.freshness import DAYS, check_freshness
from pipeline.stages.audit.list_warnings import LIST_WARNINGS
from pipeline.stages.audit.stage import AuditSettings
from pipeline.stages.audit.statistics import Statistics, check_bounds, compute_statistics, count_days
from pipeline.stages.audit.vector_checks import VECTOR_CHECKS
from pipeline.store.artifact import read_manifest
from pipeline.store.hashing import hash_file
from pipeline.store.stage import BuildContext, StageReport


def build(context: BuildContext, recipe: dict[str, Any]) -> StageReport:
    """Audit the files that are about to be published, and fail the run if any check fails."""
    settings = AuditSettings(**recipe["audit"])
    report = run_checks(AuditedDataset(context.inputs, merge_reports(context, recipe), Workspace.of(context)), settings)
    if failures := list(chain.from_iterable(report["checks"].values())):
        raise RecmillError(
            f"The audit failed: {'; '.join(failures)}.\nNo dataset was published. Fix the data or the recipe."
        )
    if settings.checks_freshness:
        report[DAYS] = count_days(tables.partitions(context, RAW_INTERACTIONS, TIMESTAMP))
    statistics = report["figures"]
    log.info(
        "audit: passed, with %d cold users and %d cold items",
        statistics["cold_user_count"],
        statistics["cold_item_count"],
    )
    return {"audit": report}


def audit_folder(folder: Path, bounds: Mapping[str, Any]) -> StageReport:
    """Audit a finished dataset, and also check its files against their hashes, and its freshness at this moment.

    Args:
        folder: The dataset folder.
        bounds: Settings of the [audit] section, which override those of the dataset's own recipe.

    Returns:
        The report of `run_checks`.
    """
    manifest = read_manifest(folder)
    if not manifest or manifest.get("stage") != "dataset" or "audit" not in manifest.get("recipe", {}):
        raise RecmillError(
            f"{folder} is not a dataset folder: it has no manifest.json that describes a dataset.\n"
            "Give the path that recmill prepare prints."
        )
    files = {name: folder / name for name in manifest["files"]}
    settings = AuditSettings(**manifest["recipe"]["audit"] | dict(bounds))
    warnings: list[str] = []

    def freshness(data: AuditedDataset) -> Iterator[str]:
        # A dataset that was prepared without these bounds has no record of its source's days.
        days = manifest["audit"].get(DAYS) or count_days(data.partitions.map(lambda own: own.observed))
        found = check_freshness(days, settings, clock.now())
        warnings.extend(found.warnings)
        yield from found.failures

    extra_checks = [files_unchanged, freshness] if settings.checks_freshness else [files_unchanged]
    report = run_checks(AuditedDataset(files, manifest, Workspace()), settings, *extra_checks)
    return report | {"warnings": [*report["warnings"], *warnings]}


def files_unchanged(data: AuditedDataset) -> Iterator[str]:
    """Check that every file exists and has the hash that the manifest records."""
    for name, path in data.files.items():
        if not path.is_file():
            yield f"{name} is missing"
        elif hash_file(path) != data.manifest["files"][name]["sha256"]:
            yield f"{name} has changed since it was written"


def run_checks(
    data: AuditedDataset, bounds: AuditSettings, *extra_checks: Callable[[AuditedDataset], Iterator[str]]
) -> StageReport:
    """Run every check, even after one has failed.

    Returns:
        A report with `passed`, each check's failure messages under `checks`, the statistics under `figures`, and
        under `warnings` what is doubtful but fails no check.
    """
    statistics: Statistics = {}

    def within_bounds(data: AuditedDataset) -> Iterator[str]:
        statistics.update(compute_statistics(data))
        yield from check_bounds(statistics, bounds)

    last_checks = (*VECTOR_CHECKS, within_bounds)
    functions = {check.__name__: check for check in (*extra_checks, *CHECKS, *last_checks)}
    names = [*(check.__name__ for check in extra_checks), *CHECK_NAMES, *(check.__name__ for check in last_checks)]
    checks: dict[str, list[str]] = {name: [] for name in names}
    for name, failures in checks.items():
        try:
            failures.extend(functions[name](data) if name in functions else ())
            for message, offence in data.offences(name):
                failures.extend(describe_offence(data, message, offence))
        except READ_ERRORS as error:
            # One damaged table must not hide what the other checks find.
            failures.append(
                f"the dataset could not be checked ({type(error).__name__}: {str(error).splitlines()[0][:200]})"
            )
    warnings: list[str] = []
    for find_warnings in (*WARNINGS, *LIST_WARNINGS) if data.has_lists else WARNINGS:
        # The checks have reported any table that cannot be read.
        with suppress(*READ_ERRORS):
            warnings.extend(find_warnings(data))
    return {"passed": not any(checks.values()), "checks": checks, "figures": statistics, "warnings": warnings}
