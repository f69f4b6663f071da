"""Download a file over HTTP, with resuming and retries."""

import gzip
import re
import shutil
import ssl
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path

import httpx

from pipeline.errors import RecmillError
from pipeline.progress import Progress, log
from pipeline.sources.catalog import without_secrets
from pipeline.store.atomic import atomic_replace, publish
from pipeline.store.size_limit import explaining_size_limit

# The wait before each retry. The series starts again whenever a download gets further than it has been.
RETRY_SECONDS = (1.0, 2.0, 4.0, 8.0)
TIMEOUT = httpx.Timeout(60.0, connect=15.0)
_RETRYABLE_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_MAGIC_BYTES = {".gz": ("gzip", b"\x1f\x8b"), ".zip": ("zip", b"PK"), ".parquet": ("Parquet", b"PAR1")}
_CONDITIONAL_HEADERS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_GZIP_ENCODINGS = ("gzip", "x-gzip")
# These are OpenSSL's codes for why a certificate is refused.
_NOT_YET_VALID, _EXPIRED, _OTHER_HOST = (9,), (10,), (62, 64)


class DownloadError(Exception):
    """Reports why a file could not be downloaded.

    Args:
        reason: What went wrong, as a clause.
        remedy: What may mend it, as the start of a sentence. The caller adds the other ways to get the file.
    """

    def __init__(self, reason: str, remedy: str = "Run again") -> None:
        super().__init__(reason)
        self.remedy = remedy


class UnreachableError(DownloadError):
    """Reports that every attempt failed."""


class CertificateError(DownloadError):
    """Reports that the server's certificate was refused."""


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
    with _client(proxy, ca_bundle) as client, explaining_size_limit(part):
        response = _request_with_retries(client, url, part, validator, conditions or {})
    validator.unlink(missing_ok=True)
    try:
        if response.status_code != httpx.codes.NOT_MODIFIED:
            _decode(part, _content_encoding(response), target)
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
    context = _ssl_context(ca_bundle)
    try:
        return httpx.Client(follow_redirects=True, timeout=TIMEOUT, proxy=proxy, verify=context)
    # httpx's own messages would show the proxy's user name.
    except (ValueError, httpx.InvalidURL):
        raise DownloadError(
            "the proxy's address is not an http://, https://, socks5:// or socks5h:// URL",
            "Correct download.proxy or the environment's proxy variables",
        ) from None
    except ImportError:
        raise DownloadError("a SOCKS proxy needs the package socksio", "Install httpx[socks]") from None


def _ssl_context(ca_bundle: Path | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca_bundle) if ca_bundle else True
    except OSError as error:
        raise RecmillError(
            f"download.ca_bundle: {ca_bundle} cannot be used ({error.strerror}).\nGive a file of PEM certificates."
        ) from None


def _request_with_retries(
    client: httpx.Client, url: str, part: Path, validator: Path, conditions: Mapping[str, str]
) -> httpx.Response:
    """Request the file until `part` is complete, or until several attempts in a row have brought nothing new."""
    waits, furthest = iter(RETRY_SECONDS), _resumable_bytes(part, validator)
    while True:
        try:
            return _attempt(client, url, part, validator, conditions)
        except (httpx.TransportError, _RetryableError) as error:
            _raise_if_certificate_refused(error)
            if (received := _resumable_bytes(part, validator)) > furthest:
                waits, furthest = iter(RETRY_SECONDS), received
            reason = str(error) or type(error).__name__
            if (wait := next(waits, None)) is None:
                raise UnreachableError(reason) from None
            log.warning("%s: %s. Trying again in %g s.", part.stem, reason, wait)
            time.sleep(wait)
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise DownloadError(str(error)) from None


def _raise_if_certificate_refused(error: BaseException | None) -> None:
    """Raise DownloadError, worded by its cause, if the server's certificate is behind the error."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ssl.SSLCertVerificationError):
        return
    if error.verify_code in _EXPIRED:
        problem, remedy = "has expired", "Unless this machine's clock is wrong, wait until the host renews it"
    elif error.verify_code in _NOT_YET_VALID:
        problem, remedy = "is not valid yet", "Check this machine's clock"
    elif error.verify_code in _OTHER_HOST:
        problem, remedy = "is for another host", "Check the address and the proxy"
    else:
        problem = f"is not trusted ({error.verify_message})"
        remedy = "If your network has its own certificate authority, name its PEM file in download.ca_bundle"
    raise CertificateError(f"the server's certificate {problem}", remedy) from None


def _resumable_bytes(part: Path, validator: Path) -> int:
    # Without a validator, a resume could splice two versions of a file that has changed since.
    return part.stat().st_size if part.exists() and validator.exists() else 0


def _attempt(
    client: httpx.Client, url: str, part: Path, validator: Path, conditions: Mapping[str, str]
) -> httpx.Response:
    """Make one request, resuming the partial file `part` if the server allows it."""
    headers = {"Accept-Encoding": "identity", **conditions}
    encoding = ""
    if offset := _resumable_bytes(part, validator):
        version, _, encoding = validator.read_text(encoding="utf-8").partition("\n")
        headers |= {"Range": f"bytes={offset}-", "If-Range": version}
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
        elif status == 206 and sent_range and int(sent_range[1]) == offset and _content_encoding(response) == encoding:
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
    """Save what a resume has to match: the strong ETag or else the Last-Modified date, and the encoding."""
    etag = response.headers.get("ETag", "")
    version = etag if etag.startswith('"') else response.headers.get("Last-Modified")
    if version:
        validator.write_text(f"{version}\n{_content_encoding(response)}", encoding="utf-8")
    else:
        validator.unlink(missing_ok=True)


def _content_encoding(response: httpx.Response) -> str:
    """Return how the server compressed the body, which some do unasked, or "" if it did not."""
    encoding: str = response.headers.get("Content-Encoding", "").strip().lower()
    return "" if encoding == "identity" else encoding


def _decode(part: Path, encoding: str, target: Path) -> None:
    """Undo a gzip Content-Encoding. That waits for the whole file, since a resume counts the encoded bytes."""
    if encoding in ("br", "compress", "deflate", "zstd"):
        raise DownloadError(f"the server compressed it with {encoding}, which was not asked for")
    # Other values are mistakes in a bucket's metadata, such as "utf-8", and leave the body as it is.
    if encoding not in _GZIP_ENCODINGS:
        return
    try:
        with gzip.open(part) as decoded:
            # Many servers give this header to a .gz file that they send as it is.
            if target.suffix.lower() == ".gz" and decoded.read(2) != _MAGIC_BYTES[".gz"][1]:
                return
        with atomic_replace(part) as temporary, gzip.open(part) as decoded, temporary.open("wb") as stream:
            shutil.copyfileobj(decoded, stream)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DownloadError("the server's gzip encoding of it is damaged") from None


def _check_file_type(part: Path, target: Path) -> None:
    """Raise unless the file starts as its suffix implies, so that a proxy's login page is not kept as data."""
    with part.open("rb") as stream:
        start = stream.read(100)
    kind, magic = _MAGIC_BYTES.get(target.suffix.lower(), ("text", b""))
    if not start or not start.startswith(magic) or re.match(rb"\s*<(!doctype|html)", start, re.IGNORECASE):
        raise DownloadError(f"the server sent something other than a {kind} file")
