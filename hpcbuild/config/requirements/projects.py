"""Translates the URL or path of a requirement into the source of a component."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from hpcbuild.config.requirements import urls
from hpcbuild.config.requirements.metadata import declared_name
from hpcbuild.util.errors import ConfigError

_ARCHIVE = re.compile(r"\.(zip|tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)$")


@dataclass(frozen=True)
class PythonProject:
    name: str
    is_named: bool  # otherwise, the name is a guess from the URL or path
    source: Mapping[str, Any]  # as in an image file
    subdir: str | None


def project_at(url: str, directory: Path, name: str | None, checksums: Collection[str]) -> PythonProject:
    """Return the project at a URL, or at a path that is relative to `directory`."""
    address, scheme = url.partition("#")[0], urlsplit(urls.checked(url)).scheme
    subdir: str | None = posixpath.normpath(urls.fragment(url, "subdirectory") or ".").strip("/")
    subdir = None if subdir == "." else subdir
    source: dict[str, Any]
    if scheme.partition("+")[0] == "git":
        source = _git_source(address.removeprefix("git+"))
        guess = posixpath.basename(subdir or source["git"].rstrip("/")).removesuffix(".git")
    elif scheme in ("http", "https"):
        if len(checksums) > 1:
            raise ConfigError("an archive has only one sha256 hash", "Remove the other hashes.")
        source = {"url": address, "sha256": next(iter(checksums), None)}
        guess = _archive_project(urls.file_name(address))
    elif scheme in ("", "file"):
        path = _local_path(address, directory)
        source, guess = {"path": path}, path.name
        if path.is_dir():
            guess = (path / (subdir or "")).name
            name = name or _project_name(path / (subdir or ""))
        else:
            _verify(path, checksums)
            name = name or (urls.wheel_name(path.as_uri()) if path.suffix == ".whl" else None)
            guess = name or _archive_project(path.name)
    else:
        raise ConfigError(
            f"{scheme} URLs are not supported", "Use git, an archive's http or https URL, or a local checkout."
        )
    name_or_guess = "-".join(re.findall("[a-z0-9]+", canonicalize_name(name or guess))) or "project"
    return PythonProject(name_or_guess, bool(name), source, subdir)


def _git_source(url: str) -> dict[str, str]:
    path = urlsplit(url).path
    ref = path.rpartition("@")[2] if "@" in path else ""
    repository = url.removesuffix(f"@{ref}") if ref else url
    ref = unquote(ref) or "HEAD"
    if re.fullmatch("[0-9a-fA-F]{40}", ref):
        return {"git": repository, "commit": ref.lower()}
    return {"git": repository, "ref": ref}


def _local_path(address: str, directory: Path) -> Path:
    if address.lower().startswith("file:"):
        parts = urlsplit(address)
        address = unquote(parts.path if parts.netloc in ("", "localhost") else parts.netloc + parts.path)
    if not (path := directory / address).exists():
        raise ConfigError(
            f"{posixpath.normpath(path)} does not exist",
            f"Correct the path, which is relative to {directory.resolve()}. "
            "If `pip freeze` wrote it in a conda environment, use `pip list --format=freeze` instead.",
        )
    return path.resolve()


def _project_name(directory: Path) -> str | None:
    if not any((directory / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise ConfigError(f"{directory} has no pyproject.toml or setup.py", "Specify the root of a Python project.")
    return declared_name(directory)


def _archive_project(file_name: str) -> str:
    """Return the name in NAME-VERSION.tar.gz."""
    if not _ARCHIVE.search(file_name):
        raise ConfigError(
            f"'{file_name}' is not a wheel or a source archive",
            "Specify a file whose name ends in .whl, .tar.gz or .zip. For a git repository, start the URL with git+.",
        )
    return re.sub(r"-v?[0-9].*", "", _ARCHIVE.sub("", file_name))


def _verify(path: Path, checksums: Collection[str]) -> None:
    if checksums:
        with path.open("rb") as file:
            if (actual := hashlib.file_digest(file, "sha256").hexdigest()) not in checksums:
                raise ConfigError(f"{path} has another sha256: {actual}", "If you trust the file, update the hash.")
