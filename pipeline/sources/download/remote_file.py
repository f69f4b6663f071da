"""A raw input that is downloaded, and if its publisher replaces it, downloaded again."""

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
    """A file in data/raw, whether downloaded or placed there by hand."""

    remote: Remote
    raw_dir: Path
    settings: Download

    @property
    def path(self) -> Path:
        return self.raw_dir / self.remote.file

    @property
    def url(self) -> str:
        mirror = self.settings.mirror
        return f"{mirror.rstrip('/')}/{self.remote.file}" if mirror else self.remote.url

    def fingerprint(self, hashes: FileHashes) -> str | None:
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
        if self.path.exists():
            return self.path
        remedy = (
            f"save the file from {without_secrets(self.remote.url)} as {self.path}, or give your own copy with "
            f"{self.remote.alternative}."
        )
        if self.settings.offline:
            raise RecmillError(f"{self.path.name} has not been downloaded yet.\nRun without --offline, or {remedy}")
        from pipeline.sources.download.http import DownloadError

        with locked(self._lock_file, self.path.name):
            try:
                if not self.path.exists():
                    self._download(None)
            except DownloadError as error:
                origin = " from the mirror" if self.settings.mirror else ""
                raise RecmillError(
                    f"Could not download {self.path.name}{origin}: {error}.\nRun again, or {remedy}"
                ) from None
        return self.path

    def is_due(self, hashes: FileHashes, default_hours: float = DEFAULT_MAX_AGE_HOURS) -> bool:
        """Whether it is time to ask the host if the file has changed."""
        receipt = None if self.settings.offline else self._receipt(hashes)
        hours = default_hours if self.settings.max_age_hours is None else self.settings.max_age_hours
        return receipt is not None and abs(time.time() - receipt.asked) >= hours * 3600

    def refresh(self, hashes: FileHashes) -> bool:
        """Whether it has changed. The old file stays until the new one is whole."""
        with locked(self._lock_file, self.path.name):
            before = self._receipt(hashes)
            return before is not None and self._download(before).sha256 != before.sha256

    @property
    def _lock_file(self) -> Path:
        return self.raw_dir / ".locks" / self.remote.file

    def _receipt(self, hashes: FileHashes) -> Receipt | None:
        """Only of a file that its publisher may replace."""
        if not (self.remote.changes and self.path.exists()):
            return None
        return Receipts(self.raw_dir).of(self.remote.file, hashes.of(self.path))

    def _download(self, before: Receipt | None) -> Receipt:
        from pipeline.sources.download.http import DownloadError, download, published_md5

        remote, receipts, address = self.remote, Receipts(self.raw_dir), without_secrets(self.url)
        connection = (self.settings.proxy, self.settings.ca_bundle)
        now = before and replace(before, asked=time.time())

        def accept(whole: Path, conditions: dict[str, str]) -> None:
            nonlocal now
            now = Receipt(remote.file, hash_file(whole), address, conditions)
            if remote.sha256 not in (None, now.sha256):
                with whole.open("rb") as stream:
                    md5 = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
                if not (remote.changes and md5 == published_md5(self.url, *connection)):
                    raise DownloadError(f"its SHA-256 is {now.sha256}, not the pinned {remote.sha256}")
            receipts.add(now)

        conditions = before.conditions if before and before.address == address else {}
        download(self.url, self.path, *connection, conditions=conditions, accept=accept)
        assert now
        receipts.add(now)
        receipts.keep_only(remote.file, now.sha256)
        return now


def refresh(
    files: Iterable[RemoteFile], hashes: FileHashes, default_hours: float = DEFAULT_MAX_AGE_HOURS
) -> dict[str, str]:
    """Ask for those that are due, and tell by file what came of it. A failure leaves the copy that is there."""
    due = {file.remote.file: file for file in files if file.is_due(hashes, default_hours)}
    if not due:
        return {}
    from pipeline.sources.download.http import DownloadError, UnreachableError

    answers: dict[str, str] = {}
    down: dict[str, UnreachableError] = {}
    for name, file in due.items():
        host = urlsplit(file.url).netloc
        try:
            if host in down:
                raise down[host]
            answers[name] = "changed" if file.refresh(hashes) else "unchanged"
            log.info("%s: %s", name, answers[name])
        except (DownloadError, OSError) as error:
            if isinstance(error, UnreachableError):
                down[host] = error
            answers[name] = f"could not be refreshed ({error}), so the verified copy is used"
            log.warning("%s %s. --offline does not ask.", name, answers[name])
    return answers
