"""Verify a data directory by hashing every file again."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pipeline.progress import Progress
from pipeline.sources.download.receipts import Receipts
from pipeline.store.artifact import MANIFEST, matches_checksum, read_manifest
from pipeline.store.hashing import HASHES, FileHashes, hash_file
from pipeline.store.inventory import list_locations
from pipeline.store.latest import list_latest
from pipeline.store.location import CACHE, PINS, ArtifactLocation

_CHANGED = "has changed since it was written"


@dataclass(frozen=True)
class Damage:
    """Describes one damaged file.

    Attributes:
        path: The file.
        problem: What is wrong with it, such as "is missing".
        location: The artifact that it belongs to, or None for a download or a file of the vector cache.
    """

    path: Path
    problem: str
    location: ArtifactLocation | None = None


class Verifier:
    """Checks files against their recorded hashes, reading each file only once."""

    def __init__(self) -> None:
        # Hashes are kept by inode, since a dataset's files are hard links to those of its stages.
        self._digests: dict[tuple[int, int], str] = {}
        self._progress = Progress("verify", None, "bytes")

    @property
    def files_read(self) -> int:
        """Return the number of distinct files that have been hashed."""
        return len(self._digests)

    def find_damage(self, root: Path, raw_dir: Path) -> Iterator[Damage]:
        """Yield every download, cached vector file and artifact file that is damaged.

        Args:
            root: The store's folder.
            raw_dir: The folder of downloads.
        """
        hashes = FileHashes(root / HASHES)
        for damage in self._check_all(root, raw_dir):
            # Or the next run would trust the hash that the file had before a failing disk changed it.
            with suppress(OSError):
                hashes.forget(damage.path)
            yield damage

    def _check_all(self, root: Path, raw_dir: Path) -> Iterator[Damage]:
        downloads: dict[Path, set[str]] = {}
        for receipt in Receipts(raw_dir).all():
            downloads.setdefault(raw_dir / receipt.file, set()).add(receipt.sha256)
        vectors = {file: {file.stem} for file in root.glob(f"{CACHE}/**/*.arrow")}
        for file, digests in (downloads | vectors).items():
            if file.exists() and (problem := self._check_file(file, digests)):
                yield Damage(file, problem)
        referenced = {
            *list_latest(root).values(),
            *(ArtifactLocation.named(root, pin.name) for pin in root.glob(f"{PINS}/*")),
        }
        for location in sorted({*list_locations(root), *referenced}):
            if manifest := read_manifest(location.folder):
                if not matches_checksum(manifest):
                    yield Damage(location.folder / MANIFEST, _CHANGED, location)
                    continue
                for name, entry in manifest["files"].items():
                    if problem := self._check_file(location.folder / name, {entry["sha256"]}):
                        yield Damage(location.folder / name, problem, location)
            elif location in referenced or location.provenance_file.exists():
                yield Damage(location.folder / MANIFEST, "is missing or cannot be read", location)

    def _check_file(self, file: Path, digests: set[str]) -> str | None:
        """Return what is wrong with the file, or None if its hash is one of `digests`."""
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
        return None if self._digests[inode] in digests else _CHANGED
