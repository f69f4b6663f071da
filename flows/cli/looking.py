"""recmill path, ls, show and diff"""

import json
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from flows.cli import options
from flows.cli.output import print_rows, size_text
from flows.lineage import trace
from flows.recommend import FILE
from flows.reference import KINDS, find
from flows.request import STORE, data_directory
from pipeline.config.schema import PROFILE_TAGS
from pipeline.stages.plan import DATASET
from pipeline.store.artifact import open_artifact, read_manifest
from pipeline.store.inventory import list_locations
from pipeline.store.latest import list_latest


def path(reference: options.Reference, model: options.LatestModel = None, data_dir: options.DataDir = None) -> None:
    """Print the folder of a recipe's latest dataset or model. Its files never change.

    Example: python train.py --data "$(recmill path ml-1m-gmcf)"
    """
    print(find(options.with_model(reference, model), data_directory(data_dir)).path)


def ls(
    everything: Annotated[bool, typer.Option("--all", metavar="", help="The stages on the way, too.")] = False,
    data_dir: options.DataDir = None,
    as_json: options.AsJson = False,
) -> None:
    """List the store's datasets, models and benchmarks, the last used first.

    Example: recmill ls --all
    """
    root = data_directory(data_dir) / STORE
    names = list_latest(root)
    entries = [
        {
            "stage": location.stage,
            "key": location.key,
            "what": _what(manifest) if open_artifact(location.folder) else "damaged",
            "bytes": sum(file["bytes"] for file in manifest["files"].values()),
            "used": _time(location.folder.stat().st_mtime),
            "latest": [str(name) for name, named in names.items() if named == location],
            "pinned": location.pin_file.exists(),
            "path": str(location.folder),
        }
        for location in sorted(list_locations(root), key=lambda location: -location.folder.stat().st_mtime)
        if (everything or location.stage in KINDS) and (manifest := read_manifest(location.folder))
    ]
    if as_json:
        print(json.dumps({"artifacts": entries}))
        return

    def cells(entry: dict[str, Any]) -> list[str]:
        marks = [", ".join(entry["latest"]), "yes" * entry["pinned"]]
        return [entry["stage"], entry["key"], entry["what"], size_text(entry["bytes"]), entry["used"], *marks]

    print_rows([["stage", "key", "what", "size", "last used", "latest of", "pinned"], *map(cells, entries)])


def show(reference: options.Reference, data_dir: options.DataDir = None, as_json: options.AsJson = False) -> None:
    """Trace a model or dataset back to the raw bytes that it was made from.

    Example: recmill show ml-1m-gmcf:gmcf
    """
    directory = data_directory(data_dir)
    artifact = find(reference, directory)
    lineage = trace(artifact, directory)
    if as_json:
        print(json.dumps(lineage))
        return
    print(f"{artifact.path}\n{_what(artifact.manifest)}\nAsked for as {json.dumps(lineage['asked_for'])}")
    stages = [
        [step["stage"], step["key"], "(not in this store)" if step["inputs"] is None else ", ".join(step["inputs"])]
        for step in lineage["stages"]
    ]
    print_rows([["stage", "key", "reads"], *stages])
    sources = [
        [name, source["hash"], f"{source['address']}, {_time(source['downloaded'])}" if "address" in source else ""]
        for name, source in lineage["sources"].items()
    ]
    if sources:
        print_rows([["raw input", "SHA-256 or commit", "downloaded"], *sources])


def diff(
    old: options.Reference, new: options.Reference, data_dir: options.DataDir = None, as_json: options.AsJson = False
) -> None:
    """Compare two datasets: their settings, sources, files and rows.

    Example: recmill diff 3f2a9c ml-1m-gmcf
    """
    from pipeline.inspection.diff import diff_datasets

    datasets = [find(reference, data_directory(data_dir), DATASET) for reference in (old, new)]
    found = diff_datasets(*datasets)
    if as_json:
        print(json.dumps(found))
        return
    for part, heading in (("settings", "setting"), ("sources", "source"), ("files", "rows of a changed file")):
        if found[part]:
            rows = (
                [name, *("" if value is None else str(value) for value in both)] for name, both in found[part].items()
            )
            print_rows([[heading, "first", "second"], *rows])
    if found["rows"]:
        print_rows([["from the first to the second", ""], *([what, f"{n:,}"] for what, n in found["rows"].items())])
    if not found["files"]:
        print("Their files are the same.")


def _what(manifest: Any) -> str:
    if manifest["stage"] == DATASET:
        return f"{manifest['recipe']['source']['name']}, {sum(manifest['splits'].values()):,} rows"
    if "metrics" in manifest:
        metric, value = next(iter(manifest["metrics"]["valid"].items()))
        return f"{manifest['settings']['model']}, validation {metric} {value:.4f}"
    return ", ".join(f"{rows:,} rows" for file, rows in manifest["rows"].items() if file in (FILE, PROFILE_TAGS.file))


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}Z"
