"""Downloads a file from the first of several URLs that works, with retries and checksum verification."""

import re
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
from unearth.fetchers import PyPIClient

from hpcbuild.sources.filetypes import archive_format, find_defect
from hpcbuild.sources.host import ca_bundle
from hpcbuild.sources.transfer import Interrupted, Transfer, checksum_mismatch
from hpcbuild.sources.trees import sha256_of
from hpcbuild.util.errors import BuildError

_MIN_RATE = 1000  # bytes per second
_MAX_ROUNDS = 50
_MAX_RETRY_DELAY = 60  # seconds
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_ACCESS_DENIED_STATUSES = (401, 403)
_PERMANENT_ERRORS = re.compile(r"CERTIFICATE|not known|name resolution|nodename nor servname")


def create_client(transfer: Transfer) -> PyPIClient:
    """Create an HTTP client with the host's proxies and certificates. A redirect to another host drops credentials."""
    credentials = transfer.credentials

    def authorize(request: httpx2.Request) -> httpx2.Request:
        if header := credentials.authorization(str(request.url)):
            request.headers["Authorization"] = header
        return request

    verify = ssl.create_default_context(cafile=ca_bundle())
    if "ca-bundle" in credentials.secrets:
        verify.load_verify_locations(cadata=re.sub(r"[^\0-\x7f]", "", credentials.secrets["ca-bundle"]))
    trusted_hosts = credentials.pip.trusted_hosts
    return PyPIClient(
        verify=verify, trusted_hosts=trusted_hosts, timeout=Transfer.TIMEOUT, follow_redirects=True, auth=authorize
    )


@dataclass
class _DownloadError(Exception):
    """One failed attempt to download from one URL."""

    message: str
    is_retryable: bool = False
    retry_after: float = 0
    may_need_credentials: bool = False


def is_unchanged(url: str, etag: str, transfer: Transfer) -> bool:
    """Query the server with a strong ETag. Last-Modified would miss a file that was replaced by an older one."""
    headers = {"Accept-Encoding": "identity", "If-None-Match": etag}
    with (
        suppress(httpx2.HTTPError),
        create_client(transfer) as client,
        client.stream("GET", url, headers=headers) as response,
    ):
        return response.status_code == 304
    return False


def download(
    urls: Sequence[str], sha256: str | None, path: Path, transfer: Transfer | None = None, name: str = ""
) -> None:
    """Try every URL once before retrying any. `name` determines the expected file type, and defaults to `path`'s."""
    transfer = transfer or Transfer()
    with create_client(transfer) as client:
        downloader = _Downloader(
            client, transfer, sha256, (sha256 and transfer.partial_file) or path, name or path.name
        )
        errors: dict[str, _DownloadError] = {}
        delays, largest_size = iter(Transfer.RETRY_DELAYS), 0
        for _ in range(_MAX_ROUNDS):
            for url in urls:
                try:
                    if url not in errors or errors[url].is_retryable:
                        downloader.get(url)
                        downloader.file.replace(path)
                        if downloader.etag.startswith('"'):
                            transfer.etags[url] = downloader.etag
                        return
                except _DownloadError as error:
                    errors[url] = error
            url = next((url for url in urls if errors[url].is_retryable), "")
            delay = 0 if downloader.size > largest_size else next(delays, None)
            if not url or delay is None:
                break
            largest_size = max(largest_size, downloader.size)
            transfer.wait_to_retry(max(delay, errors[url].retry_after), errors[url].message)
    downloader.file.unlink(missing_ok=True)
    lines = "\n".join(error.message for error in errors.values())
    may_be_private = any(error.may_need_credentials for error in errors.values())
    secret_hint = "If the source is private, pass --secret. " if may_be_private else ""
    hint = f"{secret_hint}Add a mirror in hpcbuild.toml, or set a different `source` for the component."
    raise BuildError(transfer.credentials.redact(lines), hint)


@dataclass
class _Downloader:
    client: httpx2.Client
    transfer: Transfer
    sha256: str | None
    file: Path
    name: str
    # The URL and the ETag of the bytes that have been received so far.
    url: str = field(default="", init=False)
    etag: str = field(default="", init=False)
    content_type: str = field(default="", init=False)
    # Whether the server marked the end of the file, other than by closing the connection.
    has_length: bool = field(default=False, init=False)
    previous_sha256: str = field(default="", init=False)

    @property
    def size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def get(self, url: str) -> None:
        # Without a checksum, resume only if an ETag lets the server confirm that the file has not changed.
        offset = self.size if self.sha256 or (self.url == url and self.etag) else 0
        try:
            self._receive(url, offset)
        except httpx2.HTTPStatusError as error:
            response = error.response
            if not (offset and response.status_code == 416):
                retry_after = response.headers.get("Retry-After", "")
                seconds = min(int(retry_after), _MAX_RETRY_DELAY) if retry_after.isdecimal() else 0
                message = f"{url} returned HTTP {response.status_code} {response.reason_phrase}"
                is_denied = response.status_code in _ACCESS_DENIED_STATUSES
                raise _DownloadError(message, response.status_code in _RETRYABLE_STATUSES, seconds, is_denied) from None
        except httpx2.TimeoutException:
            raise _DownloadError(
                f"{url} timed out: no data for {Transfer.TIMEOUT} seconds", is_retryable=True
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            is_retryable = isinstance(error, httpx2.TransportError) and not _PERMANENT_ERRORS.search(str(error))
            raise _DownloadError(f"the request to {url} failed: {error}", is_retryable) from None
        if self.sha256 and (actual := sha256_of(self.file)) != self.sha256:
            self.file.unlink()
            if not offset:
                raise _DownloadError(checksum_mismatch(url, self.sha256, actual))
            self.get(url)  # start again, because the part that was received earlier may be corrupt
        elif not self.sha256:
            self._check_without_checksum(url)

    def _check_without_checksum(self, url: str) -> None:
        if defect := find_defect(self.file, self.name, self.content_type):
            self.file.unlink()
            message = f"expected {self.name}, but {url} returned {defect.description}"
            raise _DownloadError(message, may_need_credentials=defect.may_be_login_page)
        if self.has_length or archive_format(self.name):
            return
        # Truncation cannot be detected in such a file, so download it twice and compare the copies.
        previous, self.previous_sha256 = self.previous_sha256, sha256_of(self.file)
        if previous != self.previous_sha256:
            self.file.unlink()
            if previous:
                raise _DownloadError(f"{url} returned two different files, with no Content-Length", is_retryable=True)
            self.get(url)

    def _receive(self, url: str, offset: int) -> None:
        # Some servers mark a .tar.gz as gzip-encoded. Its checksum applies to the raw bytes, so do not decode them.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
        headers |= {"If-Range": self.etag} if offset and not self.sha256 else {}
        with self.client.stream("GET", url, headers=headers) as response:
            received = offset if response.raise_for_status().status_code == 206 else 0
            self.url, self.etag = url, response.headers.get("ETag", "")
            length = response.headers.get("Content-Length", "")
            range_total = response.headers.get("Content-Range", "").rpartition("/")[2]
            total = (
                int(range_total) if range_total.isdecimal() else received + int(length) if length.isdecimal() else None
            )
            self.content_type = response.headers.get("Content-Type", "")
            self.has_length = total is not None or "Transfer-Encoding" in response.headers
            window_start, window_offset = time.monotonic(), received
            with self.file.open("ab" if received else "wb") as file:
                for chunk in response.iter_raw():
                    received += file.write(chunk)
                    self.transfer.on_progress(received, total)
                    if self.transfer.stop.is_set():
                        raise Interrupted
                    if (elapsed := time.monotonic() - window_start) > Transfer.TIMEOUT:
                        if received - window_offset < _MIN_RATE * elapsed:
                            raise _DownloadError(f"{url} is too slow: less than {_MIN_RATE} bytes per second")
                        window_start, window_offset = time.monotonic(), received
            if total is not None and received < total:
                raise _DownloadError(f"{url} sent only {received} of {total} bytes", is_retryable=True)
