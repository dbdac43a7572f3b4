"""The URLs in requirements. Lock files and Dockerfiles store them, so they must have no credentials."""

import re
from functools import cache
from urllib.parse import parse_qs, unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from hpcbuild.util.errors import ConfigError

CREDENTIALS_WARNING = (
    "the credentials in this URL are not used, because lock files and Dockerfiles store the URL. "
    "Put them in ~/.netrc, or pass them with --secret id=netrc or --secret id=pip.conf"
)


def strip_credentials(text: str) -> str:
    """Remove the user and password from each URL. For SSH, a user without a password is part of the address."""
    text = re.sub(r"(://[^/\s:@\[]*):(?!\d*/)\S*?@", r"\1@", text)  # a password may have an unescaped /
    return re.sub(r"(?i)(https?://)[^/\s]*@", r"\1", text)


def checked(url: str) -> str:
    try:
        _ = urlsplit(url).port
    except ValueError:  # the URL is not shown, because it may have a malformed password
        raise ConfigError("the host or port of this URL is invalid", "Correct it, and remove any password.") from None
    return url


def index_url(url: str, *, keep_slash: bool = False) -> str:
    """Validate the URL of an index or of a page of links."""
    if not re.fullmatch(r"(?i)https?://[^\s/]+\S*", checked(url)):
        raise ConfigError(
            f"{url} is not an http or https URL, and a build cannot search a directory of the host for packages",
            "List the files that you need as requirements, or serve the directory over HTTP.",
        )
    return url if keep_slash else url.rstrip("/")


def is_pypi(url: str) -> bool:
    host = urlsplit(checked(url)).hostname or ""
    return "pypi" in host and host.replace(".python.", ".") == urlsplit(pypi_url()).hostname  # or its former name


@cache
def pypi_url() -> str:
    from unearth import PackageFinder  # slow to import

    return str(PackageFinder().sources[0]["url"])


def file_name(url: str) -> str:
    return unquote(urlsplit(checked(url)).path).rstrip("/").rpartition("/")[2]


def is_remote_wheel(url: str) -> bool:
    return url.lower().startswith(("http://", "https://")) and file_name(url).endswith(".whl")


def wheel_name(url: str) -> str:
    try:
        return parse_wheel_filename(file_name(url))[0]
    except InvalidWheelFilename:
        raise ConfigError(f"{file_name(url)} is not the name of a wheel", "Restore the file's original name.") from None


def fragment(url: str, key: str) -> str | None:
    """Return a value from a fragment such as #egg=NAME&subdirectory=PATH."""
    return next(iter(parse_qs(url.partition("#")[2]).get(key, [])), None)


def fragment_hashes(url: str) -> list[str]:
    checksum = fragment(url, "sha256")
    return [f"sha256:{checksum}"] if checksum else []
