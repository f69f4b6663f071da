"""Download a file over HTTP, with resuming and retries."""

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

# The wait before each retry.
RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0)
TIMEOUT = httpx.Timeout(60.0, connect=15.0)
_RETRYABLE_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_MAGIC_BYTES = {".gz": ("gzip", b"\x1f\x8b"), ".zip": ("zip", b"PK"), ".parquet": ("Parquet", b"PAR1")}
_CONDITIONAL_HEADERS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


class DownloadError(Exception):
    """Reports why a file could not be downloaded."""


class UnreachableError(DownloadError):
    """Reports that every attempt failed."""


class _RetryableError(Exception):
    """Signals a failure that may not recur on the next attempt."""


def download(
    url: str,
    target: Path,
    proxy: str | None = None,
    ca_bundle: Path | None = None,
    *,
    conditions: Mapping[str, str] | None = None,
    accept: Callable[[Path, dict[str, str]], None] | None = None,
) -> None:
    """Download a file, and give it its final name only once it is complete.

    The caller must hold a lock for `target`. A partial download is kept for the next attempt or run.

    Args:
        url: The file's URL.
        target: The path to save it at.
        proxy: The URL of a proxy.
        ca_bundle: A PEM file of the certificate authorities to trust.
        conditions: Conditional request headers. If the server answers 304 Not Modified, `target` is left as it is.
        accept: Called before the rename with the complete file and the `conditions` to use next time. It may raise
            DownloadError to reject the file.
    """
    part = target.with_name(f"{target.name}.part")
    validator = target.with_name(f"{target.name}.validator")
    target.parent.mkdir(parents=True, exist_ok=True)
    log.info("%s: %s %s", target.name, "checking for changes at" if conditions else "downloading", without_secrets(url))
    with _client(proxy, ca_bundle) as client:
        for wait in (*RETRY_SECONDS, None):
            try:
                response = _attempt(client, url, part, validator, conditions or {})
                break
            except (httpx.TransportError, _RetryableError) as error:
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
            _check_file_type(part, target)
            if accept:
                accept(part, _conditional_headers(response))
            publish(part, target)
    finally:
        part.unlink(missing_ok=True)


def published_md5(url: str, proxy: str | None, ca_bundle: Path | None) -> str | None:
    """Fetch the MD5 that GroupLens publishes beside an archive, in BSD or GNU format, or return None."""
    try:
        with _client(proxy, ca_bundle) as client:
            found = re.search(r"\b[0-9a-f]{32}\b", client.get(f"{url}.md5").raise_for_status().text)
    except httpx.HTTPError:
        return None
    return found and found[0]


def _conditional_headers(response: httpx.Response) -> dict[str, str]:
    """Return the request headers that ask for the file only if it differs from this response."""
    return {
        condition: response.headers[validator]
        for validator, condition in _CONDITIONAL_HEADERS.items()
        if validator in response.headers
    }


def _client(proxy: str | None, ca_bundle: Path | None) -> httpx.Client:
    return httpx.Client(follow_redirects=True, timeout=TIMEOUT, proxy=proxy, verify=_ssl_context(ca_bundle))


def _ssl_context(ca_bundle: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_bundle) if ca_bundle else True
    except OSError as error:
        raise RecmillError(
            f"download.ca_bundle: {ca_bundle} cannot be used ({error.strerror}).\nGive a file of PEM certificates."
        ) from None


def _attempt(
    client: httpx.Client, url: str, part: Path, validator: Path, conditions: Mapping[str, str]
) -> httpx.Response:
    """Make one request, resuming the partial file `part` if the server allows it."""
    headers = {"Accept-Encoding": "identity", **conditions}
    # Without a validator, a resume could splice two versions of a file that has changed since.
    offset = part.stat().st_size if part.exists() and validator.exists() else 0
    if offset:
        headers |= {"Range": f"bytes={offset}-", "If-Range": validator.read_text()}
    with client.stream("GET", url, headers=headers) as response:
        status = response.status_code
        sent_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if status == 304 and conditions:
            return response
        if status == 200:
            offset = 0
            total = int(response.headers.get("Content-Length", 0)) or None
            part.unlink(missing_ok=True)
            _save_validator(response, validator)
        elif status == 206 and sent_range and int(sent_range[1]) == offset:
            total = int(sent_range[2])
        elif status in (206, 416):
            part.unlink(missing_ok=True)
            raise _RetryableError("the server cannot resume where the download stopped")
        else:
            failure = _RetryableError if status in _RETRYABLE_STATUSES else DownloadError
            raise failure(f"the server answered {status} {response.reason_phrase}")
        progress = Progress(part.stem, total, "bytes", done=offset)
        with part.open("ab" if offset else "wb") as stream:
            for chunk in response.iter_raw():
                stream.write(chunk)
                progress.advance(len(chunk))
    if total is not None and part.stat().st_size != total:
        raise _RetryableError(f"the server sent {part.stat().st_size:,} of {total:,} bytes")
    return response


def _save_validator(response: httpx.Response, validator: Path) -> None:
    """Save the strong ETag, or else the Last-Modified date, which a resumed request sends as If-Range."""
    etag = response.headers.get("ETag", "")
    version = etag if etag.startswith('"') else response.headers.get("Last-Modified")
    if version:
        validator.write_text(version)
    else:
        validator.unlink(missing_ok=True)


def _check_file_type(part: Path, target: Path) -> None:
    """Raise unless the file starts as its suffix implies, so that a proxy's login page is not kept as data."""
    with part.open("rb") as stream:
        start = stream.read(100)
    kind, magic = _MAGIC_BYTES.get(target.suffix.lower(), ("text", b""))
    if not start or not start.startswith(magic) or re.match(rb"\s*<(!doctype|html)", start, re.IGNORECASE):
        raise DownloadError(f"the server sent something other than a {kind} file")
