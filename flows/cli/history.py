"""recmill history and rollback"""

from typing import Annotated, Any

import typer

from flows.api.store import Store
from flows.cli import options
from flows.cli.output import print_json, print_rows

Name = Annotated[str, typer.Argument(metavar="RECIPE[:MODEL]", help="The name of a recipe's latest model or dataset.")]


def history(
    name: Name, model: options.LatestModel = None, data_dir: options.DataDir = None, as_json: options.AsJson = False
) -> None:
    """Show what a name has pointed to, and which models were kept from it and why, newest first.

    Example: recmill history shop:hybrid
    """
    found = Store(data_dir).history(options.with_model(name, model))
    if as_json:
        print_json(found)
        return
    _print_state(found)
    rows = ([row["time"], row["event"], row["key"], _describe(row), row["reason"]] for row in found["history"])
    print_rows([["time", "event", "key", "what", "why"], *rows])


def rollback(
    name: Name,
    to: Annotated[
        str | None,
        typer.Option("--to", metavar="KEY", help="Go to this key from recmill history. Default: the previous one."),
    ] = None,
    lift: Annotated[
        bool, typer.Option("--lift", metavar="", help="End the hold, so that the next run moves the name again.")
    ] = False,
    reason: Annotated[str, typer.Option("--reason", metavar="TEXT", help="A note for the history.")] = "",
    model: options.LatestModel = None,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Move a name back, and hold it there until the hold is lifted.

    Example: recmill rollback shop:hybrid --reason "recommends gift cards"
    """
    found = Store(data_dir).rollback(options.with_model(name, model), to=to, lift=lift, reason=reason)
    if as_json:
        print_json(found)
        return
    _print_state(found)
    if lift:
        print("It is not held, so the next run may move it.")
    if ":" in found["name"] and (to or not lift):
        print("Lists that were written before stay as they are. To replace them, run the nightly command again.")


def _print_state(found: dict[str, Any]) -> None:
    name, key = found["name"], found["key"]
    if found["held"]:
        print(f"{name} is held at {key}. No run moves it until: recmill rollback {name} --lift")
    else:
        print(f"{name} points to {key}." if key else f"{name} is not set.")


def _describe(event: dict[str, Any]) -> str:
    if not event["path"]:
        return "no longer in the store"
    return next((f"validation {name} {value:.4f}" for name, value in (event["metrics"] or {}).items()), "")
