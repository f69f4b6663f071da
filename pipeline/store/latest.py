"""Names for a recipe's newest dataset and models: small files that are replaced in one step."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.progress import log
from pipeline.store.artifact import read_record, record_text
from pipeline.store.durable import write_atomically
from pipeline.store.slot import Slot, note_use

LATEST = "latest"


@dataclass(frozen=True)
class Pointer:
    stage: str
    key: str
    # If a schedule moves it, a hash of that schedule's settings. Runs with other settings then leave it alone.
    held_for: str | None = None


@dataclass(frozen=True, order=True)
class Name:
    recipe: str
    # None for the dataset.
    model: str | None = None

    def __str__(self) -> str:
        return f"{self.recipe}:{self.model}" if self.model else self.recipe

    @property
    def file(self) -> str:
        return f"{LATEST}/{self.recipe}/{self.model or 'dataset'}.json"


def parse_pointer(record: dict[str, Any] | None) -> Pointer | None:
    if not record or not re.fullmatch(r"[a-z]+ [0-9a-f]+", f"{record.get('stage')} {record.get('key')}"):
        return None
    return Pointer(record["stage"], record["key"], record.get("held_for"))


def latest(root: Path, name: Name) -> Slot | None:
    pointer = parse_pointer(read_record(root / name.file))
    return Slot(root, pointer.stage, pointer.key) if pointer else None


def all_latest(root: Path) -> dict[Name, Slot]:
    files = sorted((root / LATEST).glob("*/*.json"))
    names = (Name(file.parent.name, None if file.stem == "dataset" else file.stem) for file in files)
    return {name: slot for name in names if (slot := latest(root, name))}


def move_latest(name: Name, slot: Slot, settings_hash: str | None = None, is_scheduled: bool = False) -> None:
    file = slot.root / name.file
    before = parse_pointer(read_record(file))
    held_for = settings_hash if is_scheduled else before.held_for if before else None
    after = Pointer(slot.stage, slot.key, held_for)
    if after == before:
        return
    if held_for not in (None, settings_hash):
        log.warning("latest of %s stays, as it belongs to a schedule. Deleting %s frees it.", name, file)
        return
    if before:
        # A job may have just begun to read it, and gc then leaves it for a week.
        note_use(Slot(slot.root, before.stage, before.key).folder)
    write_atomically(file, record_text(asdict(after)))
    log.info("latest of %s is now %s", name, slot.key)
