"""One HTTP download that resumes, retries, and gets its final name only when it is whole."""

import re
import ssl
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import httpx

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.sources.catalog import without_secrets
from pipeline.store.atomic import publish

# One wait before each further attempt.
RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0)
TIMEOUT = httpx.Timeout(60.0, connect=15.0)
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
_MAGIC = {".gz": ("gzip", b"\x1f\x8b"), ".zip": ("zip", b"PK"), ".parquet": ("Parquet", b"PAR1")}
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class DownloadError(Exception):
    """Why a file could not be had."""


class UnreachableError(DownloadError):
    """Every attempt failed."""


class _Interrupted(Exception):
    """This attempt failed in a way that the next may not."""


def download(
    url: str,
    target: Path,
    proxy: str | None = None,
    ca_bundle: Path | None = None,
    *,
    conditions: Mapping[str, str] | None = None,
    accept: Callable[[Path, dict[str, str]], None] | None = None,
) -> None:
    """The caller holds a lock for `target`. What has arrived is kept for the next attempt or run.

    `accept` sees the whole file, with the `conditions` under which a later call would leave it as it is. It may
    raise DownloadError.
    """
    part = target.with_name(f"{target.name}.part")
    validator = target.with_name(f"{target.name}.validator")
    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("%s: %s %s", target.name, "asking" if conditions else "downloading", without_secrets(url))
    with _client(proxy, ca_bundle) as client:
        for wait in (*RETRY_SECONDS, None):
            try:
                response = _attempt(client, url, part, validator, conditions or {})
                break
            except (httpx.TransportError, _Interrupted) as error:
                reason = str(error) or type(error).__name__
                if "CERTIFICATE_VERIFY_FAILED" in reason:
                    raise DownloadError(f"{reason}. download.ca_bundle names the authorities to trust") from None
                if wait is None:
                    raise UnreachableError(reason) from None
                log.warning("%s: %s. Trying again in %g s.", target.name, reason, wait)
                time.sleep(wait)
            except (httpx.RequestError, httpx.InvalidURL) as error:
                raise DownloadError(str(error)) from None
    validator.unlink(missing_ok=True)
    try:
        if response.status_code != httpx.codes.NOT_MODIFIED:
            _require_kind(part, target)
            if accept:
                accept(
                    part, {ask: response.headers[told] for told, ask in _CONDITIONS.items() if told in response.headers}
                )
            publish(part, target)
    finally:
        part.unlink(missing_ok=True)


def published_md5(url: str, proxy: str | None, ca_bundle: Path | None) -> str | None:
    """From the file that GroupLens puts beside an archive, in BSD's form or GNU's."""
    try:
        with _client(proxy, ca_bundle) as client:
            found = re.search(r"\b[0-9a-f]{32}\b", client.get(f"{url}.md5").raise_for_status().text)
    except httpx.HTTPError:
        return None
    return found and found[0]


def _client(proxy: str | None, ca_bundle: Path | None) -> httpx.Client:
    return httpx.Client(follow_redirects=True, timeout=TIMEOUT, proxy=proxy, verify=_trusted(ca_bundle))


def _trusted(ca_bundle: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_bundle) if ca_bundle else True
    except OSError as error:
        raise RecmillError(
            f"download.ca_bundle: {ca_bundle} cannot be used ({error.strerror}).\nGive a file of PEM certificates."
        ) from None


def _attempt(
    client: httpx.Client, url: str, part: Path, validator: Path, conditions: Mapping[str, str]
) -> httpx.Response:
    headers = {"Accept-Encoding": "identity", **conditions}
    # Without a validator, a resume could splice two versions of a file that has changed since.
    have = part.stat().st_size if part.exists() and validator.exists() else 0
    if have:
        headers |= {"Range": f"bytes={have}-", "If-Range": validator.read_text()}
    with client.stream("GET", url, headers=headers) as response:
        status = response.status_code
        sent_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if status == 304 and conditions:
            return response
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
    return response


def _remember_version(response: httpx.Response, validator: Path) -> None:
    etag = response.headers.get("ETag", "")
    version = etag if etag.startswith('"') else response.headers.get("Last-Modified")
    if version:
        validator.write_text(version)
    else:
        validator.unlink(missing_ok=True)


def _require_kind(part: Path, target: Path) -> None:
    """With no checksum, a proxy's login page would otherwise be kept as the file."""
    with part.open("rb") as stream:
        start = stream.read(100)
    kind, magic = _MAGIC.get(target.suffix.lower(), ("text", b""))
    if not start or not start.startswith(magic) or re.match(rb"\s*<(!doctype|html)", start, re.IGNORECASE):
        raise DownloadError(f"the server sent something other than a {kind} file")
