"""Download a raw input when it is needed, and again when its publisher replaces it."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from pipeline.config.recipe import Download
from pipeline.errors import RecmillError
from pipeline.progress import log
from pipeline.sources.catalog import Remote, without_secrets
from pipeline.sources.download.receipts import Receipt, Receipts
from pipeline.store.hashing import FileHashes, hash_file
from pipeline.store.locks import locked

DEFAULT_MAX_AGE_HOURS = 7 * 24


@dataclass(frozen=True)
class RemoteFile:
    """Implements RawInput for a file in data/raw, whether it is downloaded or placed there by hand."""

    remote: Remote
    raw_dir: Path
    settings: Download

    @property
    def path(self) -> Path:
        """Return the local path of the file."""
        return self.raw_dir / self.remote.file

    @property
    def url(self) -> str:
        """Return the URL to download from, which is the mirror's if one is set."""
        mirror = self.settings.mirror
        return f"{mirror.rstrip('/')}/{self.remote.file}" if mirror else self.remote.url

    def fingerprint(self, hashes: FileHashes) -> str | None:
        """Return the file's hash, or None if it is absent. Raise if it does not match the pinned checksum."""
        if not self.path.exists():
            return None
        found = hashes.of(self.path)
        if self.remote.sha256 not in (None, found) and not self._receipt(hashes):
            raise RecmillError(
                f"{self.path} is cut short or is not the publisher's file: its SHA-256 is {found}, not "
                f"{self.remote.sha256}.\nDelete it to download it again, or use it as it is with "
                f"{self.remote.alternative}."
            )
        return found

    def fetch(self, hashes: FileHashes) -> Path:
        """Return the file's path, after downloading it if it is absent."""
        if self.path.exists():
            return self.path
        remedy = (
            f"save the file from {without_secrets(self.remote.url)} as {self.path}, or give your own copy with "
            f"{self.remote.alternative}."
        )
        if self.settings.offline:
            raise RecmillError(f"{self.path.name} has not been downloaded yet.\nRun without --offline, or {remedy}")
        from pipeline.sources.download.http import CertificateError, DownloadError

        with locked(self._lock_file, self.path.name):
            try:
                if not self.path.exists():
                    self._download(None)
            except DownloadError as error:
                origin = " from the mirror" if self.settings.mirror else ""
                # No mirror is asked for a user's own address.
                if isinstance(error, CertificateError) and not self.remote.file.startswith("own/"):
                    remedy = f"name another host in download.mirror, or {remedy}"
                raise RecmillError(
                    f"Could not download {self.path.name}{origin}: {error}.\n{error.remedy}, or {remedy}"
                ) from None
        return self.path

    def is_due(self, hashes: FileHashes, default_hours: float = DEFAULT_MAX_AGE_HOURS) -> bool:
        """Return whether it is time to check the server for a newer version."""
        receipt = None if self.settings.offline else self._receipt(hashes)
        hours = default_hours if self.settings.max_age_hours is None else self.settings.max_age_hours
        return receipt is not None and abs(time.time() - receipt.asked) >= hours * 3600

    def refresh(self, hashes: FileHashes) -> bool:
        """Download the file again if it has changed, and return whether it had. A failure keeps the old file."""
        with locked(self._lock_file, self.path.name):
            previous = self._receipt(hashes)
            return previous is not None and self._download(previous).sha256 != previous.sha256

    @property
    def _lock_file(self) -> Path:
        return self.raw_dir / ".locks" / self.remote.file

    def _receipt(self, hashes: FileHashes) -> Receipt | None:
        """Return the receipt of the local copy, but only for a file that its publisher may replace."""
        if not (self.remote.changes and self.path.exists()):
            return None
        return Receipts(self.raw_dir).of(self.remote.file, hashes.of(self.path))

    def _download(self, previous: Receipt | None) -> Receipt:
        """Download and verify the file, unless it is unchanged since `previous`, and return its receipt."""
        from pipeline.sources.download.http import DownloadError, download, published_md5

        remote, receipts, address = self.remote, Receipts(self.raw_dir), without_secrets(self.url)
        connection = (self.settings.proxy, self.settings.ca_bundle)
        receipt = previous and replace(previous, asked=time.time())

        def accept(complete_file: Path, conditions: dict[str, str]) -> None:
            nonlocal receipt
            receipt = Receipt(remote.file, hash_file(complete_file), address, conditions)
            if remote.sha256 not in (None, receipt.sha256):
                with complete_file.open("rb") as stream:
                    md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
                if not (remote.changes and md5 == published_md5(self.url, *connection)):
                    raise DownloadError(f"its SHA-256 is {receipt.sha256}, not the pinned {remote.sha256}")
            receipts.add(receipt)

        conditions = previous.conditions if previous and previous.address == address else {}
        download(self.url, self.path, *connection, conditions=conditions, accept=accept)
        assert receipt
        receipts.add(receipt)
        receipts.keep_only(remote.file, receipt.sha256)
        return receipt


def refresh(
    files: Iterable[RemoteFile], hashes: FileHashes, default_hours: float = DEFAULT_MAX_AGE_HOURS
) -> dict[str, str]:
    """Refresh the files that are due. A failure is logged, and leaves the local copy in place.

    Args:
        files: The candidates.
        hashes: The store's cache of file hashes.
        default_hours: The time between checks, unless download.max_age_hours sets it.

    Returns:
        For each file that was due: "changed", "unchanged", or why it could not be refreshed.
    """
    due = {file.remote.file: file for file in files if file.is_due(hashes, default_hours)}
    if not due:
        return {}
    from pipeline.sources.download.http import DownloadError, UnreachableError

    outcomes: dict[str, str] = {}
    unreachable: dict[str, UnreachableError] = {}
    for name, file in due.items():
        host = urlsplit(file.url).netloc
        try:
            if host in unreachable:
                raise unreachable[host]
            outcomes[name] = "changed" if file.refresh(hashes) else "unchanged"
            log.info("%s: %s", name, outcomes[name])
        except (DownloadError, OSError) as error:
            if isinstance(error, UnreachableError):
                unreachable[host] = error
            outcomes[name] = f"could not be refreshed ({error}), so the verified copy is used"
            log.warning("%s %s. Use --offline to skip this check.", name, outcomes[name])
    return outcomes
