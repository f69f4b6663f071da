"""recmill verify, pin and gc"""

from typing import Annotated

import typer

from flows.api.store import Store
from flows.cli import options
from flows.cli.output import format_size, print_json
from pipeline.store.gc import MIN_RETENTION_DAYS

DAMAGE_FOUND = 1


def verify(
    repair: Annotated[
        bool, typer.Option("--repair", metavar="", help="Move what is damaged aside, and build or pull it again.")
    ] = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Hash every file of the store and every download. Exits with status 1 if damage remains.

    Example: recmill verify --repair
    """
    result = Store(data_dir).verify(repair=repair)
    damage, not_repaired = result["damage"], result["not_repaired"]
    if as_json:
        print_json(result)
    else:
        for path, problem in damage.items():
            print(f"{path} {problem}")
        for folder in not_repaired:
            print(f"{folder} could not be had again. Its sources or recipe may have changed: run its command anew.")
        outcome = f"{len(damage):,} damaged" if damage else "none damaged"
        if damage and not repair:
            outcome += ". --repair gets them again"
        elif damage and not not_repaired:
            outcome += ", all repaired"
        print(f"{result['files']:,} files read, {outcome}.")
    if not_repaired or (damage and not repair):
        raise typer.Exit(DAMAGE_FOUND)


def pin(
    reference: options.Reference,
    remove: Annotated[bool, typer.Option("--remove", metavar="", help="Take the pin away.")] = False,
    data_dir: options.DataDir = None,
) -> None:
    """Keep a dataset or model, and all behind it, from gc. The pin stays on it when latest moves on.

    Example: recmill pin ml-1m-gmcf:gmcf
    """
    print(Store(data_dir).pin(reference, remove=remove))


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
    result = Store(data_dir).gc(days=days, dry_run=dry_run)
    if as_json:
        print_json(result)
    else:
        total = f"{'Would free' if dry_run else 'Freed'} {format_size(result['bytes'])}."
        print(*result["removed"], total, sep="\n")
