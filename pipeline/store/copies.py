"""Record where an artifact's data was written outside the store, so that `forget` can say what it cannot reach."""

from dataclasses import asdict, dataclass
from pathlib import Path

from pipeline.clock import now
from pipeline.progress import log
from pipeline.store.artifact import format_record, read_record
from pipeline.store.atomic import write_atomically
from pipeline.store.hashing import hash_value
from pipeline.store.location import ArtifactLocation, store_of

COPIES = ".copies"


@dataclass(frozen=True)
class Copy:
    """Records one copy.

    Attributes:
        artifact: STAGE-KEY of the artifact that it was made from.
        what: What it is, such as "a pushed copy".
        place: Its absolute path, or its address without any secret.
        time: When it was written.
    """

    artifact: str
    what: str
    place: str
    time: str


def record_copy(folder: Path, what: str, place: Path | str) -> None:
    """Note that `place` is about to get data from the artifact in `folder`. It replaces that place's earlier record.

    The record goes into the artifact's own store. Nothing is recorded for a folder that is in none.
    """
    if not (root := store_of(folder)):
        return
    copy = Copy(ArtifactLocation.of(folder.resolve()).name, what, str(place), f"{now():%Y-%m-%d %H:%M}Z")
    try:
        write_atomically(root / COPIES / f"{hash_value(copy.place)[:20]}.json", format_record(asdict(copy)))
    except OSError as error:
        # Someone who may only read the store can still copy from it.
        log.warning("%s could not be recorded in the store (%s), so forget will not list it.", place, error.strerror)


def list_copies(root: Path) -> list[Copy]:
    """Return the recorded copies, in the order of their places."""
    records = filter(None, map(read_record, (root / COPIES).glob("*.json")))
    copies = (Copy(record["artifact"], record["what"], record["place"], record["time"]) for record in records)
    return sorted(copies, key=lambda copy: copy.place)
