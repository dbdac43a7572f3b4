"""uv ignores installed packages when it resolves, so each is offered to it as a wheel that has only metadata."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, Container, Dict, Iterable, NamedTuple, Optional, Sequence

from importlib_metadata import distributions
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


class Package(NamedTuple):
    name: str
    version: str
    requires: Optional[Sequence[str]] = None  # None if the index has its metadata


def from_distribution(found: Any) -> Package:
    return Package(canonicalize_name(found.metadata["Name"]), found.version or "", found.requires or [])


def installed(paths: Iterable[str]) -> Dict[str, Package]:
    found = [from_distribution(each) for each in distributions(path=[*paths]) if "Name" in (each.metadata or ())]
    return {package.name: package for package in reversed(found)}


def metadata_wheel(package: Package, directory: Path, available: Container[str]) -> Path:
    """A dependency that is `available` is not taken from a URL."""
    stem = f"{package.name.replace('-', '_')}-{Version(package.version)}"
    lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    for text in package.requires or ():
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            requirement.url = None if canonicalize_name(requirement.name) in available else requirement.url
            lines.append(f"Requires-Dist: {requirement}")
            lines += [f"Provides-Extra: {extra}" for extra in re.findall(r"extra *== *.([\w.-]+)", text)]
    path = directory / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
    return path
