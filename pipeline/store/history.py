"""Record what has happened to a name, so that it can be moved back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from pipeline.store.artifact import format_record, read_record
from pipeline.store.atomic import write_atomically
from pipeline.store.location import ArtifactLocation

HISTORY = ".history"
# Older entries are dropped. At one run a night, these cover nearly three years.
MAX_ENTRIES = 1000

# Only "promoted" and "rolled back" move the name. An artifact is "rejected" by the gate or a floor, and "held" if it
# would have been promoted but for a rollback.
Event = Literal["promoted", "rejected", "held", "rolled back", "hold lifted"]


@dataclass(frozen=True)
class HistoryEntry:
    """Holds one event in a name's history, with the stage and key of the artifact that it concerns."""

    # In ISO 8601, to the second and in UTC.
    time: str
    event: Event
    stage: str
    key: str
    reason: str = ""

    def location(self, root: Path) -> ArtifactLocation:
        """Return where the artifact belongs. It may have been removed since."""
        return ArtifactLocation(root, self.stage, self.key)


def make_entry(time: datetime, event: Event, location: ArtifactLocation, reason: str = "") -> HistoryEntry:
    """Return the entry of an event at a time in UTC."""
    return HistoryEntry(time.isoformat(timespec="seconds"), event, location.stage, location.key, reason)


def read_entries(file: Path) -> list[HistoryEntry]:
    """Return a history's entries, oldest first. A file that is absent or corrupt has none."""
    try:
        return TypeAdapter(list[HistoryEntry]).validate_python((read_record(file) or {}).get("entries", []))
    except ValidationError:
        return []


def write_entries(file: Path, entries: Sequence[HistoryEntry]) -> None:
    """Replace a history's file."""
    write_atomically(file, format_record({"entries": [asdict(entry) for entry in entries[-MAX_ENTRIES:]]}))


def served_in_turn(entries: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return an entry for each artifact that the name has pointed to, with the present one last.

    A rollback drops the artifacts that it goes back over, so a second rollback goes further back.
    """
    served: list[HistoryEntry] = []
    for entry in entries:
        keys = [earlier.key for earlier in served]
        if entry.event == "rolled back" and entry.key in keys:
            del served[keys.index(entry.key) + 1 :]
        elif entry.event in ("promoted", "rolled back"):
            served = [*(earlier for earlier in served if earlier.key != entry.key), entry]
    return served
