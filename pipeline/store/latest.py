"""Name a recipe's newest dataset and models, with small pointer files that are replaced atomically."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pipeline.progress import log
from pipeline.store.artifact import format_record, read_record
from pipeline.store.atomic import write_atomically
from pipeline.store.location import ArtifactLocation, mark_used

LATEST = "latest"


@dataclass(frozen=True)
class LatestPointer:
    """Holds the content of a pointer file.

    Attributes:
        stage: The artifact's stage.
        key: The artifact's key.
        held_for: The hash of the settings of the schedule that owns the pointer, if one does. Runs with other settings
            do not move it.
    """

    stage: str
    key: str
    held_for: str | None = None


@dataclass(frozen=True, order=True)
class LatestName:
    """Names a recipe's latest model, or its latest dataset if `model` is None."""

    recipe: str
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.recipe}:{self.model}" if self.model else self.recipe

    @property
    def file(self) -> str:
        """Return the path of the pointer file, relative to the store."""
        # A user's own model is called package.module:Class, and not every file system allows a colon.
        return f"{LATEST}/{self.recipe}/{quote(self.model or 'dataset', safe='')}.json"


def parse_pointer(record: dict[str, Any] | None) -> LatestPointer | None:
    """Return the pointer in a JSON record, or None if the record is absent or invalid."""
    if not record or not re.fullmatch(r"[a-z]+ [0-9a-f]+", f"{record.get('stage')} {record.get('key')}"):
        return None
    return LatestPointer(record["stage"], record["key"], record.get("held_for"))


def read_latest(root: Path, name: LatestName) -> ArtifactLocation | None:
    """Return the location that a name points to, or None if the name is not set."""
    pointer = parse_pointer(read_record(root / name.file))
    return ArtifactLocation(root, pointer.stage, pointer.key) if pointer else None


def list_latest(root: Path) -> dict[LatestName, ArtifactLocation]:
    """Return every name in the store, with the location that it points to."""
    files = sorted((root / LATEST).glob("*/*.json"))
    names = (LatestName(file.parent.name, None if file.stem == "dataset" else unquote(file.stem)) for file in files)
    return {name: location for name in names if (location := read_latest(root, name))}


def move_latest(
    name: LatestName, location: ArtifactLocation, settings_hash: str | None = None, is_scheduled: bool = False
) -> None:
    """Point a name at an artifact, unless the name belongs to a schedule with other settings.

    Args:
        name: The name to move.
        location: The artifact to point at.
        settings_hash: The hash of this run's settings.
        is_scheduled: Whether a schedule started this run. If so, it takes ownership of the name.
    """
    file = location.root / name.file
    before = parse_pointer(read_record(file))
    held_for = before.held_for if before else None
    if is_scheduled:
        held_for = settings_hash
    after = LatestPointer(location.stage, location.key, held_for)
    if after == before:
        return
    if held_for not in (None, settings_hash):
        log.warning("latest of %s stays, as it belongs to a schedule. Deleting %s frees it.", name, file)
        return
    if before:
        # A training job may have just begun to read the old artifact, so gc must keep it for another week.
        mark_used(ArtifactLocation(location.root, before.stage, before.key).folder)
    write_atomically(file, format_record(asdict(after)))
    log.info("latest of %s is now %s", name, location.key)
