"""Name a recipe's newest dataset and models, with small pointer files that are replaced atomically."""

import re
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, unquote

from pipeline.clock import now
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.store.artifact import format_record, open_artifact, read_record
from pipeline.store.atomic import write_atomically
from pipeline.store.hashing import HASHES, FileHashes
from pipeline.store.history import (
    HISTORY,
    Event,
    HistoryEntry,
    make_entry,
    read_entries,
    served_in_turn,
    write_entries,
)
from pipeline.store.integrity import open_intact
from pipeline.store.location import ArtifactLocation, mark_used
from pipeline.store.locks import locked

LATEST = "latest"
# What became of a name. It is "held" by a rollback, and "reserved" by a schedule with other settings.
Move = Literal["promoted", "unchanged", "held", "reserved"]


@dataclass(frozen=True)
class LatestPointer:
    """Holds the content of a pointer file.

    Attributes:
        stage: The artifact's stage.
        key: The artifact's key.
        held_for: The hash of the settings of the schedule that owns the pointer, if one does. Runs with other settings
            do not move it.
        held: Whether it was rolled back. No run moves it until that hold is lifted.
    """

    stage: str
    key: str
    held_for: str | None = None
    held: bool = False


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

    @property
    def history_file(self) -> str:
        """Return the path of the name's history, relative to the store."""
        return HISTORY + self.file.removeprefix(LATEST)


def parse_pointer(record: dict[str, Any] | None) -> LatestPointer | None:
    """Return the pointer in a JSON record, or None if the record is absent or invalid."""
    if not record or not re.fullmatch(r"[a-z]+ [0-9a-f]+", f"{record.get('stage')} {record.get('key')}"):
        return None
    return LatestPointer(record["stage"], record["key"], record.get("held_for"), bool(record.get("held")))


def read_pointer(root: Path, name: LatestName) -> LatestPointer | None:
    """Return a name's pointer, or None if the name is not set."""
    return parse_pointer(read_record(root / name.file))


def read_latest(root: Path, name: LatestName) -> ArtifactLocation | None:
    """Return the location that a name points to, or None if the name is not set."""
    pointer = read_pointer(root, name)
    return ArtifactLocation(root, pointer.stage, pointer.key) if pointer else None


def list_latest(root: Path) -> dict[LatestName, ArtifactLocation]:
    """Return every name in the store, with the location that it points to."""
    files = sorted((root / LATEST).glob("*/*.json"))
    names = (LatestName(file.parent.name, None if file.stem == "dataset" else unquote(file.stem)) for file in files)
    return {name: location for name in names if (location := read_latest(root, name))}


def read_history(root: Path, name: LatestName) -> list[HistoryEntry]:
    """Return what has happened to a name, oldest first."""
    entries, present = read_entries(root / name.history_file), read_latest(root, name)
    if present and [entry.key for entry in served_in_turn(entries)[-1:]] != [present.key]:
        # Release 0.1.0 kept no history, and a run may have been killed between writing the two files.
        moved = datetime.fromtimestamp((root / name.file).stat().st_mtime, UTC)
        entries.append(make_entry(moved, "promoted", present))
    return entries


def earlier_artifacts(root: Path, name: LatestName) -> list[ArtifactLocation]:
    """Return the artifacts that one rollback after another would go back to. Those that are gone are left out."""
    present = read_latest(root, name)
    locations = (entry.location(root) for entry in reversed(served_in_turn(read_history(root, name))))
    return [location for location in locations if location != present and open_artifact(location.folder)]


def move_latest(
    name: LatestName, location: ArtifactLocation, settings_hash: str | None = None, is_scheduled: bool = False
) -> Move:
    """Point a name at an artifact, unless the name is held or belongs to a schedule with other settings.

    Args:
        name: The name to move.
        location: The artifact to point at.
        settings_hash: The hash of this run's settings.
        is_scheduled: Whether a schedule started this run. If so, it takes ownership of the name.
    """
    root = location.root
    # A store that cannot be written cannot be locked either, and still answers for what it holds.
    if not is_scheduled and read_latest(root, name) == location:
        return "unchanged"
    with _locked(root, name):
        before = read_pointer(root, name)
        held_for = settings_hash if is_scheduled else before and before.held_for
        if held_for not in (None, settings_hash):
            log.warning(
                "The name %s is not moved, because nightly or schedule keeps it up to date with other settings. "
                "To free it, delete %s.",
                *(name, root / name.file),
            )
            return "reserved"
        if before and read_latest(root, name) == location:
            if before.held_for != held_for:
                _write_pointer(root, name, replace(before, held_for=held_for))
            return "unchanged"
        if before and before.held:
            _record(name, "held", location)
            log.warning(
                "The name %s is held at %s by a rollback, so %s is kept but not promoted. "
                "recmill rollback %s --lift ends the hold.",
                *(name, before.key, location.key, name),
            )
            return "held"
        _record(name, "promoted", location, pointer=LatestPointer(location.stage, location.key, held_for))
    log.info("The name %s now points to %s", name, location.key)
    return "promoted"


def record_rejection(name: LatestName, location: ArtifactLocation, reason: str) -> None:
    """Note in a name's history why an artifact was not promoted."""
    with _locked(location.root, name):
        _record(name, "rejected", location, reason)


def roll_back(root: Path, name: LatestName, key_prefix: str | None = None, reason: str = "") -> None:
    """Point a name at an artifact of its history, and hold it there.

    Args:
        root: The store's folder.
        name: The name to move.
        key_prefix: The start of that artifact's key. The default is the one that was in service before the present one.
        reason: A note for the history.
    """
    with _locked(root, name):
        target = _previous(root, name) if key_prefix is None else _find_in_history(root, name, key_prefix)
        if not open_intact(target.folder, FileHashes(root / HASHES, rereads=True)):
            problem = "is damaged" if target.folder.exists() else "has been removed"
            raise RecmillError(
                f"{target.folder} {problem}, so {name} stays as it was.\n"
                f"Give --to another key from recmill history {name}."
            )
        before = read_pointer(root, name)
        pointer = LatestPointer(target.stage, target.key, before.held_for if before else None, held=True)
        _record(name, "rolled back", target, reason, pointer)


def lift_hold(root: Path, name: LatestName, reason: str = "") -> None:
    """Let runs move a name again. It stays where it is until the next one."""
    with _locked(root, name):
        if not (pointer := read_pointer(root, name)) or not pointer.held:
            log.warning("The name %s is not held.", name)
            return
        location = ArtifactLocation(root, pointer.stage, pointer.key)
        _record(name, "hold lifted", location, reason, replace(pointer, held=False))


def _previous(root: Path, name: LatestName) -> ArtifactLocation:
    if not (earlier := earlier_artifacts(root, name)):
        raise RecmillError(
            f"The store has nothing that {name} pointed to before.\n"
            f"Give --to a key from recmill history {name}. To hold the name where it is, give its present key."
        )
    return earlier[0]


def _find_in_history(root: Path, name: LatestName, key_prefix: str) -> ArtifactLocation:
    matches = {entry.location(root) for entry in read_history(root, name) if entry.key.startswith(key_prefix)}
    if len(matches) != 1:
        raise RecmillError(
            f"The history of {name} has {len(matches) or 'no'} keys that begin with {key_prefix!r}.\n"
            f"Give --to a key from recmill history {name}."
        )
    return matches.pop()


def _locked(root: Path, name: LatestName) -> AbstractContextManager[None]:
    """Lock a name, so that a run that ends during a rollback cannot undo it."""
    return locked(root / ".locks" / name.file.replace("/", "-"), f"the name {name}")


def _record(
    name: LatestName, event: Event, location: ArtifactLocation, reason: str = "", pointer: LatestPointer | None = None
) -> None:
    """Add an event to a name's history, after writing the `pointer` that it leads to. The caller holds the lock."""
    root = location.root
    entries, entry = read_history(root, name), make_entry(now(), event, location, reason)
    if pointer:
        _write_pointer(root, name, pointer)
    # A run that is repeated adds nothing.
    if pointer or [(last.event, last.key) for last in entries[-1:]] != [(event, location.key)]:
        write_entries(root / name.history_file, [*entries, entry])


def _write_pointer(root: Path, name: LatestName, pointer: LatestPointer) -> None:
    if before := read_latest(root, name):
        # A training job may have just begun to read the old artifact, so gc must keep it for another week.
        mark_used(before.folder)
    write_atomically(root / name.file, format_record(asdict(pointer)))
