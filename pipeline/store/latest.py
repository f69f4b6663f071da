"""Names for a recipe's newest dataset and models: small files that are replaced in one step."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pipeline.progress import log
from pipeline.store.artifact import read_record, record_text
from pipeline.store.atomic import write_atomically
from pipeline.store.location import ArtifactLocation, mark_used

LATEST = "latest"


@dataclass(frozen=True)
class LatestPointer:
    stage: str
    key: str
    # If a schedule moves it, a hash of that schedule's settings. Runs with other settings then leave it alone.
    held_for: str | None = None


@dataclass(frozen=True, order=True)
class LatestName:
    recipe: str
    # None for the dataset.
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.recipe}:{self.model}" if self.model else self.recipe

    @property
    def file(self) -> str:
        # A user's own model is called package.module:Class, and not every file system allows a colon.
        return f"{LATEST}/{self.recipe}/{quote(self.model or 'dataset', safe='')}.json"


def parse_pointer(record: dict[str, Any] | None) -> LatestPointer | None:
    if not record or not re.fullmatch(r"[a-z]+ [0-9a-f]+", f"{record.get('stage')} {record.get('key')}"):
        return None
    return LatestPointer(record["stage"], record["key"], record.get("held_for"))


def read_latest(root: Path, name: LatestName) -> ArtifactLocation | None:
    pointer = parse_pointer(read_record(root / name.file))
    return ArtifactLocation(root, pointer.stage, pointer.key) if pointer else None


def list_latest(root: Path) -> dict[LatestName, ArtifactLocation]:
    files = sorted((root / LATEST).glob("*/*.json"))
    names = (LatestName(file.parent.name, None if file.stem == "dataset" else unquote(file.stem)) for file in files)
    return {name: location for name in names if (location := read_latest(root, name))}


def move_latest(
    name: LatestName, location: ArtifactLocation, settings_hash: str | None = None, is_scheduled: bool = False
) -> None:
    file = location.root / name.file
    before = parse_pointer(read_record(file))
    held_for = settings_hash if is_scheduled else before.held_for if before else None
    after = LatestPointer(location.stage, location.key, held_for)
    if after == before:
        return
    if held_for not in (None, settings_hash):
        log.warning("latest of %s stays, as it belongs to a schedule. Deleting %s frees it.", name, file)
        return
    if before:
        # A job may have just begun to read it, and gc then leaves it for a week.
        mark_used(ArtifactLocation(location.root, before.stage, before.key).folder)
    write_atomically(file, record_text(asdict(after)))
    log.info("latest of %s is now %s", name, location.key)
