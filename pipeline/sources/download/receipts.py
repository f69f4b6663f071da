"""Where each downloaded file came from. A file in data/raw without a receipt was placed there by hand."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pipeline.store.artifact import read_record, record_text
from pipeline.store.atomic import write_atomically


@dataclass(frozen=True)
class Receipt:
    # Its place under data/raw.
    file: str
    sha256: str
    # Without a password or query.
    address: str
    # The request headers that ask whether the file has changed since.
    conditions: dict[str, str]
    # Unix times.
    downloaded: float = field(default_factory=time.time)
    asked: float = field(default_factory=time.time)


class Receipts:
    """One for each content, so that it can be written before the file takes the place of an older one."""

    def __init__(self, raw_dir: Path) -> None:
        self._folder = raw_dir / ".receipts"

    def of(self, file: str, sha256: str) -> Receipt | None:
        return _read(self._folder / file / f"{sha256}.json")

    def all(self) -> list[Receipt]:
        return [receipt for path in sorted(self._folder.rglob("*.json")) if (receipt := _read(path))]

    def add(self, receipt: Receipt) -> None:
        write_atomically(self._folder / receipt.file / f"{receipt.sha256}.json", record_text(asdict(receipt)))

    def keep_only(self, file: str, sha256: str) -> None:
        for path in (self._folder / file).glob("*.json"):
            if path.stem != sha256:
                path.unlink()


def _read(path: Path) -> Receipt | None:
    record = read_record(path)
    return Receipt(**{name: value for name, value in record.items() if name != "format_version"}) if record else None
