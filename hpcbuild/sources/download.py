"""Downloads one file, from the first address that gives the right bytes."""

import re
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2
from unearth.fetchers import PyPIClient

from hpcbuild.sources.filetypes import archive_format, defect_of
from hpcbuild.sources.host import ca_bundle
from hpcbuild.sources.transfer import Interrupted, Transfer
from hpcbuild.sources.trees import sha256_of
from hpcbuild.util.errors import BuildError

_LEAST_RATE = 1000  # bytes a second
_MOST_ROUNDS, _LONGEST_PAUSE = 50, 60
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_ACCESS_DENIED = (401, 403)
_FINAL_ERRORS = re.compile(r"CERTIFICATE|not known|name resolution|nodename nor servname")


def client_for(transfer: Transfer) -> PyPIClient:
    """With the host's proxies and certificates. A redirect to another host loses the credentials."""
    credentials = transfer.credentials

    def sign(request: httpx2.Request) -> httpx2.Request:
        if header := credentials.authorization(str(request.url)):
            request.headers["Authorization"] = header
        return request

    verify = ssl.create_default_context(cafile=ca_bundle())
    if "ca-bundle" in credentials.secrets:
        verify.load_verify_locations(cadata=re.sub(r"[^\0-\x7f]", "", credentials.secrets["ca-bundle"]))
    trusted = credentials.pip.trusted_hosts
    return PyPIClient(verify=verify, trusted_hosts=trusted, timeout=Transfer.TIMEOUT, follow_redirects=True, auth=sign)


@dataclass
class _Fault(Exception):
    what: str
    may_pass: bool = False
    wait: float = 0
    may_need_credentials: bool = False


def is_unchanged(url: str, etag: str, transfer: Transfer) -> bool:
    """Only a strong ETag is trusted. Last-Modified misses a file that was replaced by an older one."""
    headers = {"Accept-Encoding": "identity", "If-None-Match": etag}
    with (
        suppress(httpx2.HTTPError),
        client_for(transfer) as client,
        client.stream("GET", url, headers=headers) as answer,
    ):
        return answer.status_code == 304
    return False


def download(
    urls: Sequence[str], sha256: str | None, path: Path, transfer: Transfer | None = None, name: str = ""
) -> None:
    """Every address gets one try before any gets a second. `name` says what kind of file it is, if `path` does not."""
    transfer = transfer or Transfer()
    with client_for(transfer) as client:
        attempt = _Download(client, transfer, sha256, (sha256 and transfer.partial) or path, name or path.name)
        errors: dict[str, _Fault] = {}
        pauses, furthest = iter(Transfer.PAUSES), 0
        for _ in range(_MOST_ROUNDS):
            for url in urls:
                try:
                    if url not in errors or errors[url].may_pass:
                        attempt.get(url)
                        attempt.file.replace(path)
                        if attempt.version[1].startswith('"'):
                            transfer.etags[url] = attempt.version[1]
                        return
                except _Fault as fault:
                    errors[url] = fault
            url = next((url for url in urls if errors[url].may_pass), "")
            pause = 0 if attempt.size > furthest else next(pauses, None)
            if not url or pause is None:
                break
            furthest = max(furthest, attempt.size)
            transfer.pause(max(pause, errors[url].wait), f"{url} {errors[url].what}")
    attempt.file.unlink(missing_ok=True)
    lines = "\n".join(f"{url} {fault.what}" for url, fault in errors.items())
    may_be_private = any(error.may_need_credentials for error in errors.values())
    private = "If it is private, pass --secret. " if may_be_private else ""
    remedy = f"{private}Add a mirror in hpcbuild.toml, or give the component another `source`."
    raise BuildError(transfer.credentials.redact(lines), remedy)


@dataclass
class _Download:
    client: httpx2.Client
    transfer: Transfer
    sha256: str | None
    file: Path
    name: str
    version: tuple[str, str] = field(default=("", ""), init=False)  # the URL and the ETag of the bytes so far
    content_type: str = field(default="", init=False)
    # Whether the server marked the end of the file, other than by closing the connection.
    has_length: bool = field(default=False, init=False)
    earlier_sha256: str = field(default="", init=False)

    @property
    def size(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def get(self, url: str) -> None:
        # With no hash to prove the whole, only the server's word that it is the same file will do.
        offset = self.size if self.sha256 or (self.version[0] == url and self.version[1]) else 0
        try:
            self._receive(url, offset)
        except httpx2.HTTPStatusError as error:
            answer = error.response
            if not (offset and answer.status_code == 416):
                wait = answer.headers.get("Retry-After", "")
                seconds = min(int(wait), _LONGEST_PAUSE) if wait.isdecimal() else 0
                what = f"answered {answer.status_code} {answer.reason_phrase}"
                is_denied = answer.status_code in _ACCESS_DENIED
                raise _Fault(what, answer.status_code in _WORTH_RETRYING, seconds, is_denied) from None
        except httpx2.TimeoutException:
            raise _Fault(f"sent nothing for {Transfer.TIMEOUT} seconds", may_pass=True) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            may_pass = isinstance(error, httpx2.TransportError) and not _FINAL_ERRORS.search(str(error))
            raise _Fault(f"failed: {error}", may_pass) from None
        if self.sha256 and (received := sha256_of(self.file)) != self.sha256:
            self.file.unlink()
            if not offset:
                raise _Fault(f"gave other bytes: sha256 {received}, not {self.sha256}")
            self.get(url)  # the earlier part may be to blame
        elif not self.sha256:
            self._check_without_checksum(url)

    def _check_without_checksum(self, url: str) -> None:
        if defect := defect_of(self.file, self.name, self.content_type):
            self.file.unlink()
            problem = f"returned {defect.description}, and not {self.name}"
            raise _Fault(problem, may_need_credentials=defect.may_be_login_page)
        if self.has_length or archive_format(self.name):
            return
        # Nothing shows whether such a file was cut short, so two downloads must agree.
        earlier, self.earlier_sha256 = self.earlier_sha256, sha256_of(self.file)
        if earlier != self.earlier_sha256:
            self.file.unlink()
            if earlier:
                raise _Fault("returned two different files, with no Content-Length", may_pass=True)
            self.get(url)

    def _receive(self, url: str, offset: int) -> None:
        # Some servers mark a .tar.gz as gzip-encoded; its hash is of the bytes as they are sent.
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
        headers |= {"If-Range": self.version[1]} if offset and not self.sha256 else {}
        with self.client.stream("GET", url, headers=headers) as response:
            received = offset if response.raise_for_status().status_code == 206 else 0
            self.version = (url, response.headers.get("ETag", ""))
            length = response.headers.get("Content-Length", "")
            whole = response.headers.get("Content-Range", "").rpartition("/")[2]
            total = int(whole) if whole.isdecimal() else received + int(length) if length.isdecimal() else None
            self.content_type = response.headers.get("Content-Type", "")
            self.has_length = total is not None or "Transfer-Encoding" in response.headers
            since, had = time.monotonic(), received
            with self.file.open("ab" if received else "wb") as file:
                for chunk in response.iter_raw():
                    received += file.write(chunk)
                    self.transfer.meter(received, total)
                    if self.transfer.stop.is_set():
                        raise Interrupted
                    if (elapsed := time.monotonic() - since) > Transfer.TIMEOUT:
                        if received - had < _LEAST_RATE * elapsed:
                            raise _Fault(f"sent less than {_LEAST_RATE} bytes a second")
                        since, had = time.monotonic(), received
            if total is not None and received < total:
                raise _Fault(f"sent only {received} of {total} bytes", may_pass=True)
