"""recmill verify, pin and gc"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from flows.cli import options
from flows.cli.output import size_text
from flows.reference import slot_in_store
from flows.repair import repair
from flows.request import RAW, STORE, data_directory
from pipeline.errors import RecmillError
from pipeline.store.atomic import write_atomically
from pipeline.store.gc import MIN_RETENTION_DAYS, collect_garbage
from pipeline.store.verification import Verifier

DAMAGE_FOUND = 1


def verify(
    mend: Annotated[
        bool, typer.Option("--repair", metavar="", help="Move what is damaged aside, and build or pull it again.")
    ] = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Hash every file of the store and every download. Exits with status 1 if damage remains.

    Example: recmill verify --repair
    """
    directory = _with_a_store(data_dir)
    verifier = Verifier()
    damage = list(verifier.find_damage(directory / STORE, directory / RAW))
    lost = repair(damage, directory) if mend else []
    if as_json:
        faults = {str(found.path): found.fault for found in damage}
        print(json.dumps({"files": verifier.files_read, "damage": faults, "not_repaired": [*map(str, lost)]}))
    else:
        for found in damage:
            print(f"{found.path} {found.fault}")
        for folder in lost:
            print(f"{folder} could not be had again. Its sources or recipe may have changed: run its command anew.")
        outcome = ", all repaired" if mend and not lost else "" if mend else ". --repair gets them again"
        print(
            f"{verifier.files_read:,} files read, {f'{len(damage):,} damaged{outcome}' if damage else 'none damaged'}."
        )
    if lost or (damage and not mend):
        raise typer.Exit(DAMAGE_FOUND)


def pin(
    reference: options.Reference,
    remove: Annotated[bool, typer.Option("--remove", metavar="", help="Take the pin away.")] = False,
    data_dir: options.DataDir = None,
) -> None:
    """Keep a dataset or model, and all behind it, from gc. The pin stays on it when latest moves on.

    Example: recmill pin ml-1m-gmcf:gmcf
    """
    location = slot_in_store(reference, data_directory(data_dir))
    if remove:
        location.pin_file.unlink(missing_ok=True)
    else:
        write_atomically(location.pin_file, "")
    print(location.folder)


def gc(
    days: Annotated[
        int,
        typer.Option(
            "--days", metavar="N", min=MIN_RETENTION_DAYS, max=36_500, help="Keep what was used this recently."
        ),
    ] = MIN_RETENTION_DAYS,
    dry_run: options.DryRun = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Remove what is not pinned, latest, being built, recently used or placed by hand.

    Example: recmill gc --days 30 --dry-run
    """
    collected = collect_garbage(_with_a_store(data_dir) / STORE, days, dry_run)
    if as_json:
        print(json.dumps(asdict(collected), default=str))
    else:
        total = f"{'Would free' if dry_run else 'Freed'} {size_text(collected.bytes)}."
        print(*collected.removed, total, sep="\n")


def _with_a_store(data_dir: str | None) -> Path:
    """A mistyped one would otherwise pass as sound and tidy, night after night."""
    directory = data_directory(data_dir)
    if not (directory / STORE).is_dir():
        raise RecmillError(f"{directory} has no store.\nGive the --data-dir that recmill prepare used.")
    return directory
