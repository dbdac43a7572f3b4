"""Downloads one file, from the first address that gives the right bytes."""

import hashlib
import ssl
from collections.abc import Mapping, Sequence
from pathlib import Path

import httpx2
from unearth.fetchers import PyPIClient

from hpcbuild.errors import StepFailed
from hpcbuild.sources.host import PipSettings, ca_bundle

TIMEOUT = 30  # seconds of silence


def http_client() -> PyPIClient:
    """With the host's proxies and certificates."""
    verify = ssl.create_default_context(cafile=ca_bundle())
    trusted = PipSettings.read().trusted_hosts
    return PyPIClient(verify=verify, trusted_hosts=trusted, timeout=TIMEOUT, follow_redirects=True)


def with_mirrors(url: str, mirrors: Mapping[str, Sequence[str]]) -> list[str]:
    """The address itself, then each mirror of a prefix of it."""
    copies = [m + url.removeprefix(prefix) for prefix in mirrors if url.startswith(prefix) for m in mirrors[prefix]]
    return [url, *copies]


def download(urls: Sequence[str], sha256: str | None, path: Path) -> None:
    faults = []
    with http_client() as client:
        for url in urls:
            try:
                received = _get(client, url, path)
            except httpx2.HTTPStatusError as error:
                fault = f"answered {error.response.status_code} {error.response.reason_phrase}"
            except httpx2.TimeoutException:
                fault = f"sent nothing for {TIMEOUT} seconds"
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                fault = f"failed: {error}"
            else:
                if sha256 in (None, received):
                    return
                fault = f"gave other bytes: sha256 {received}, not {sha256}"
            faults.append(f"{without_credentials(url)} {fault}")
    raise StepFailed("\n".join(faults), "Add a mirror in hpcbuild.toml, or give the component another `source`.")


def _get(client: httpx2.Client, url: str, path: Path) -> str:
    digest = hashlib.sha256()
    # Some servers mark a .tar.gz as gzip-encoded; its hash is of the bytes as they are sent.
    with (
        client.stream("GET", url, headers={"Accept-Encoding": "identity"}) as response,
        path.open("wb") as file,
    ):
        for chunk in response.raise_for_status().iter_raw():
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()


def without_credentials(url: str) -> str:
    scheme, _, rest = url.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
