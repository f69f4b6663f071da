"""Record where each downloaded file came from. A file in data/raw without a receipt was placed there by hand."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pipeline.store.artifact import format_record, read_record
from pipeline.store.atomic import write_atomically


@dataclass(frozen=True)
class Receipt:
    """Records one download.

    Attributes:
        file: The file's path relative to data/raw.
        sha256: The hash of its content.
        address: Its URL, without credentials or query.
        conditions: The request headers that ask whether the file has changed since.
        downloaded: The Unix time of the download.
        asked: The Unix time at which the server was last checked for changes.
    """

    file: str
    sha256: str
    address: str
    conditions: dict[str, str]
    downloaded: float = field(default_factory=time.time)
    asked: float = field(default_factory=time.time)


class Receipts:
    """Stores the receipts of a raw directory.

    They are keyed by content, so that a receipt can be written before its file replaces an older version.
    """

    def __init__(self, raw_dir: Path) -> None:
        self._folder = raw_dir / ".receipts"

    def of(self, file: str, sha256: str) -> Receipt | None:
        """Return the receipt for this content of the file, if there is one."""
        return _read(self._folder / file / f"{sha256}.json")

    def all(self) -> list[Receipt]:
        """Return every receipt."""
        return [receipt for path in sorted(self._folder.rglob("*.json")) if (receipt := _read(path))]

    def add(self, receipt: Receipt) -> None:
        """Save a receipt, replacing any for the same file and content."""
        write_atomically(self._folder / receipt.file / f"{receipt.sha256}.json", format_record(asdict(receipt)))

    def keep_only(self, file: str, sha256: str) -> None:
        """Delete the receipts for all other versions of the file."""
        for path in (self._folder / file).glob("*.json"):
            if path.stem != sha256:
                path.unlink()


def _read(path: Path) -> Receipt | None:
    entries = {name: value for name, value in (read_record(path) or {}).items() if name != "format_version"}
    try:
        return Receipt(**entries)
    except TypeError:
        return None
