"""Reading every file of a data directory again, and holding it to its hash."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.progress import Progress
from pipeline.sources.download.receipts import Receipts
from pipeline.store.artifact import MANIFEST, read_manifest
from pipeline.store.hashing import hash_file
from pipeline.store.inventory import list_locations
from pipeline.store.latest import list_latest
from pipeline.store.location import CACHE, PINS, ArtifactLocation


@dataclass(frozen=True)
class Damage:
    path: Path
    fault: str
    # The artifact that it spoils. None for a download or a file of the vector cache.
    location: ArtifactLocation | None = None


class Verifier:
    def __init__(self) -> None:
        # By inode, since a dataset's files are links to those of its stages.
        self._digests: dict[tuple[int, int], str] = {}
        self._progress = Progress("verify", None, "bytes")

    @property
    def files_read(self) -> int:
        return len(self._digests)

    def find_damage(self, root: Path, raw_dir: Path) -> Iterator[Damage]:
        downloads: dict[Path, set[str]] = {}
        for receipt in Receipts(raw_dir).all():
            downloads.setdefault(raw_dir / receipt.file, set()).add(receipt.sha256)
        vectors = {file: {file.stem} for file in root.glob(f"{CACHE}/**/*.arrow")}
        for file, digests in (downloads | vectors).items():
            if file.exists() and (fault := self.fault(file, digests)):
                yield Damage(file, fault)
        promised = {
            *list_latest(root).values(),
            *(ArtifactLocation.named(root, pin.name) for pin in root.glob(f"{PINS}/*")),
        }
        for location in sorted({*list_locations(root), *promised}):
            if manifest := read_manifest(location.folder):
                for name, listed in manifest["files"].items():
                    if fault := self.fault(location.folder / name, {listed["sha256"]}):
                        yield Damage(location.folder / name, fault, location)
            elif location in promised or location.provenance_file.exists():
                yield Damage(location.folder / MANIFEST, "is missing or cannot be read", location)

    def fault(self, file: Path, digests: set[str]) -> str | None:
        try:
            status = file.stat()
            if (inode := (status.st_dev, status.st_ino)) not in self._digests:
                self._digests[inode] = hash_file(file)
                self._progress.advance(status.st_size)
        except FileNotFoundError:
            return "is missing"
        except PermissionError:
            raise
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        return None if self._digests[inode] in digests else "has changed since it was written"
