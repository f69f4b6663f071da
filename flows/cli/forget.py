"""recmill forget"""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from flows.api.store import Store
from flows.cli import options
from flows.cli.output import print_json
from flows.report.markup import escape_control_characters


def forget(
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="The users' ids, as the source has them.")],
    recipes: Annotated[
        list[str] | None,
        typer.Option("--recipe", metavar="RECIPE", help="Look for the ids only in this recipe. May be repeated."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", metavar="", help="Remove without asking.")] = False,
    include_pinned: Annotated[
        bool, typer.Option("--include-pinned", metavar="", help="Remove pinned artifacts too.")
    ] = False,
    include_latest: Annotated[
        bool, typer.Option("--include-latest", metavar="", help="Remove the datasets and models in service too.")
    ] = False,
    dry_run: options.DryRun = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Remove all that still holds the data of users who have left the source. It shows that first, and asks.

    Example: recmill forget 17850 --recipe shop
    """

    def run(remove: bool) -> dict[str, Any]:
        return Store(data_dir).forget(
            users, recipes=recipes or (), remove=remove, include_pinned=include_pinned, include_latest=include_latest
        )

    result = run(remove=yes and not dry_run)
    if as_json:
        print_json(result)
        return
    _print_findings(result)
    if result["done"] or dry_run or not result["removed"]:
        return
    if sys.stdin.isatty() and typer.confirm("Remove these?", err=True):
        # It searches again, because a job may have run while the question was open.
        _print_findings(run(remove=True))
    else:
        print("Nothing was removed. Add --yes to remove these.")


def _print_findings(result: Mapping[str, Any]) -> None:
    headings = {
        "removed": "Removed" if result["done"] else "Would remove",
        "kept": "Kept" if result["done"] else "Would keep",
        "not_reached": "Out of recmill's reach",
    }
    for key, heading in headings.items():
        if result[key]:
            lines = (escape_control_characters(f"  {place} {why}") for place, why in result[key].items())
            print(f"{heading} ({len(result[key]):,}):", *lines, sep="\n")
    if not result["removed"]:
        print("There is nothing to remove.")
