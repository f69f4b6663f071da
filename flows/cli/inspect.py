"""recmill path, ls, show and diff"""

import json
from typing import Annotated, Any

import typer

from flows.api.store import Store, format_time
from flows.cli import options
from flows.cli.output import format_size, print_json, print_rows


def path(reference: options.Reference, model: options.LatestModel = None, data_dir: options.DataDir = None) -> None:
    """Print the folder of a recipe's latest dataset or model. Its files never change.

    Example: python train.py --data "$(recmill path ml-1m-gmcf)"
    """
    print(Store(data_dir).path(options.with_model(reference, model)))


def ls(
    everything: Annotated[bool, typer.Option("--all", metavar="", help="List the intermediate stages too.")] = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """List the store's datasets, models and benchmarks, the last used first.

    Example: recmill ls --all
    """
    entries = Store(data_dir).ls(all_stages=everything)
    if as_json:
        print_json({"artifacts": entries})
        return
    rows = [["kind", "key", "what", "size", "last used", "latest of", "pinned"]]
    for entry in entries:
        names, pinned = ", ".join(entry["latest"]), "yes" if entry["pinned"] else ""
        rows.append(
            [entry["kind"], entry["key"], entry["what"], format_size(entry["bytes"]), entry["used"], names, pinned]
        )
    print_rows(rows)


def show(reference: options.Reference, data_dir: options.DataDir = None, as_json: options.AsJson = False) -> None:
    """Trace a model or dataset back to the raw bytes that it was made from.

    Example: recmill show ml-1m-gmcf:gmcf
    """
    lineage = Store(data_dir).show(reference)
    if as_json:
        print_json(lineage)
        return
    print(f"{lineage['path']}\n{lineage['what']}\nAsked for as {json.dumps(lineage['asked_for'])}")
    stages = [
        [step["stage"], step["key"], "(not in this store)" if step["inputs"] is None else ", ".join(step["inputs"])]
        for step in lineage["stages"]
    ]
    print_rows([["stage", "key", "reads"], *stages])
    sources = [
        [
            name,
            source["hash"],
            f"{source['address']}, {format_time(source['downloaded'])}" if "address" in source else "",
        ]
        for name, source in lineage["sources"].items()
    ]
    if sources:
        print_rows([["raw input", "SHA-256 or commit", "downloaded"], *sources])


def diff(
    old: options.Reference,
    new: options.Reference,
    trust_code: options.TrustCode = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """Compare two datasets or two models: their settings, sources, files and rows, and the models' metrics and lists.

    Example: recmill diff 3f2a9c ml-1m-gmcf
    """
    found = Store(data_dir).diff(old, new, trust_code=trust_code)
    if as_json:
        print_json(found)
        return
    for part, heading in (("settings", "setting"), ("sources", "source"), ("files", "rows of a changed file")):
        if found[part]:
            rows = (
                [name, *("" if value is None else str(value) for value in both)] for name, both in found[part].items()
            )
            print_rows([[heading, "first", "second"], *rows])
    if found["rows"]:
        print_rows([["from the first to the second", ""], *([what, f"{n:,}"] for what, n in found["rows"].items())])
    if found["files"] == {}:
        print("The files of their datasets are the same." if "lists" in found else "Their files are the same.")
    if "lists" in found:
        _print_metrics_and_lists(found["metrics"], found["lists"])


def _print_metrics_and_lists(metrics: dict[str, Any], lists: dict[str, Any]) -> None:
    rows = ([name, *("" if value is None else f"{value:.4f}" for value in both)] for name, both in metrics.items())
    print_rows([["metric, each on its own held-out rows", "first", "second"], *rows])
    if not lists["users"]:
        print("They have no user in common, so their lists are not compared.")
        return
    print(
        f"Their top-{lists['top']} lists have {lists['overlap']:.0%} of their items in common, and "
        f"{lists['identical']:.0%} are identical, over {lists['users']:,} of the {lists['shared_users']:,} users whom "
        "both know."
    )
