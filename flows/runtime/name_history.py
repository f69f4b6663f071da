"""A name's history, as `history` and `rollback` show it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from flows.runtime.references import parse_name
from pipeline.errors import RecmillError
from pipeline.store.artifact import open_artifact
from pipeline.store.latest import LatestName, list_latest, read_history, read_pointer


def find_name(reference: str, root: Path) -> LatestName:
    """Find a name that is set, or that has only had models which were rejected."""
    if (name := parse_name(reference)) and read_history(root, name):
        return name
    names = ", ".join(map(str, list_latest(root))) or "none yet"
    raise RecmillError(
        f"{root.parent} has no name {reference}.\n"
        f"Give RECIPE:MODEL for a model or RECIPE for a dataset, or another --data-dir. Names here: {names}."
    )


def describe_history(name: LatestName, root: Path) -> dict[str, Any]:
    """Return where a name points, whether it is held, and its events, newest first."""
    pointer, events = read_pointer(root, name), []
    for entry in reversed(read_history(root, name)):
        artifact = open_artifact(entry.location(root).folder)
        events.append(
            {
                **asdict(entry),
                "path": str(artifact.path) if artifact else None,
                "metrics": artifact.manifest.get("metrics", {}).get("valid") if artifact else None,
            }
        )
    return {
        "name": str(name),
        "key": pointer.key if pointer else None,
        "held": bool(pointer and pointer.held),
        "history": events,
    }
