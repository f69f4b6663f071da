"""One HTTP download that resumes, retries, and gets its final name only when it is whole."""

import re
import ssl
import time
from pathlib import Path

import httpx

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.store.durable import publish
from pipeline.store.hashing import hash_file

# One wait before each further attempt.
RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0)
TIMEOUT = httpx.Timeout(60.0, connect=15.0)
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
_MAGIC = {".gz": ("gzip", b"\x1f\x8b"), ".zip": ("zip", b"PK")}


class DownloadError(Exception):
    """Why a file could not be had."""


class _Interrupted(Exception):
    """This attempt failed in a way that the next may not."""


def download(
    url: str, target: Path, sha256: str | None = None, proxy: str | None = None, ca_bundle: Path | None = None
) -> None:
    """The caller holds a lock for `target`. What has arrived is kept for the next attempt or run."""
    part = target.with_name(f"{target.name}.part")
    validator = target.with_name(f"{target.name}.validator")
    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("%s: downloading %s", target.name, _without_password(url))
    with httpx.Client(follow_redirects=True, timeout=TIMEOUT, proxy=proxy, verify=_trusted(ca_bundle)) as client:
        for wait in (*RETRY_SECONDS, None):
            try:
                _attempt(client, url, part, validator)
                break
            except (httpx.TransportError, _Interrupted) as error:
                reason = str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in reason:
                    raise DownloadError(f"{reason}. download.ca_bundle names the authorities to trust") from None
                if wait is None:
                    raise DownloadError(reason) from None
                log.warning("%s: %s. Trying again in %g s.", target.name, reason, wait)
                time.sleep(wait)
            except (httpx.RequestError, httpx.InvalidURL) as error:
                raise DownloadError(str(error)) from None
    validator.unlink(missing_ok=True)
    if fault := _fault(part, target, sha256):
        part.unlink()
        raise DownloadError(fault)
    publish(part, target)


def _trusted(ca_bundle: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_bundle) if ca_bundle else True
    except OSError as error:
        raise RecmillError(
            f"download.ca_bundle: {ca_bundle} cannot be used ({error.strerror}).\nGive a file of PEM certificates."
        ) from None


def _attempt(client: httpx.Client, url: str, part: Path, validator: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    # Without a validator, a resume could splice two versions of a file that has changed since.
    have = part.stat().st_size if part.exists() and validator.exists() else 0
    if have:
        headers |= {"Range": f"bytes={have}-", "If-Range": validator.read_text()}
    with client.stream("GET", url, headers=headers) as response:
        status = response.status_code
        sent_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if status == 200:
            have = 0
            total = int(response.headers.get("Content-Length", 0)) or None
            part.unlink(missing_ok=True)
            _remember_version(response, validator)
        elif status == 206 and sent_range and int(sent_range[1]) == have:
            total = int(sent_range[2])
        elif status in (206, 416):
            part.unlink(missing_ok=True)
            raise _Interrupted("the server cannot resume where the download stopped")
        else:
            failure = _Interrupted if status in _WORTH_RETRYING else DownloadError
            raise failure(f"the server answered {status} {response.reason_phrase}")
        progress = Progress(part.stem, total, "bytes", done=have)
        with part.open("ab" if have else "wb") as stream:
            for chunk in response.iter_raw():
                stream.write(chunk)
                progress.advance(len(chunk))
    if total is not None and part.stat().st_size != total:
        raise _Interrupted(f"the server sent {part.stat().st_size:,} of {total:,} bytes")


def _remember_version(response: httpx.Response, validator: Path) -> None:
    etag = response.headers.get("ETag", "")
    version = etag if etag.startswith('"') else response.headers.get("Last-Modified")
    if version:
        validator.write_text(version)
    else:
        validator.unlink(missing_ok=True)


def _fault(part: Path, target: Path, sha256: str | None) -> str | None:
    if sha256:
        found = hash_file(part)
        return None if found == sha256 else f"its SHA-256 is {found}, not the pinned {sha256}"
    # With no checksum, a proxy's login page would otherwise be kept as the file.
    kind, magic = _MAGIC[target.suffix]
    with part.open("rb") as stream:
        return None if stream.read(2) == magic else f"the server sent something other than a {kind} file"


def _without_password(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url, count=1)
