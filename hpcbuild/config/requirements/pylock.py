"""pylock.toml, the lock file format of PEP 751. Its default groups are installed, and none of its extras."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from hpcbuild.config.documents import read_document
from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.entries import Entry, Location
from hpcbuild.config.requirements.toml_files import location_of
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import display_path

File = PackageArchive | PackageSdist | PackageWheel

# The path of a file on PyPI and its mirrors. pip and `uv pip compile` record no index.
_PYPI_FILE = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/")
_GROUP_TEST = re.compile(r'"([^"]*)" (in|not in) (extras|dependency_groups)')
_CONSTANTS = {True: 'os_name == "posix"', False: 'os_name != "posix"'}  # markers have no literals


def read(path: Path, collector: Collector) -> None:
    document = read_document(path)
    lines = [n for n, line in enumerate(document.text.split("\n"), 1) if re.match(r"\s*\[\[\s*packages\s*\]\]", line)]

    def package_location(index: int) -> Location:
        return Location(display_path(path) + (f":{lines[index]}" if index < len(lines) else ""), path.parent)

    try:
        lock = Pylock.from_dict(document.data)
    except PylockValidationError as error:
        index = re.match(r"packages\[(\d+)\]", error.context or "")
        location = package_location(int(index[1])) if index else location_of(document, [error.context or ""])
        with location.prefix_errors():
            raise ConfigError(f"invalid lock file: {error}", "Create it again with the tool that wrote it.") from None
    if lock.requires_python:
        collector.require_python(str(lock.requires_python), location_of(document, ["requires-python"]))
    with location_of(document, ["environments"]).prefix_errors():
        if lock.environments and not any(map(collector.may_apply, lock.environments)):
            raise ConfigError(
                "the lock file is not for the image's platform", "Lock for Linux and the image's CPU too."
            )
    groups = {canonicalize_name(group) for group in lock.default_groups or ()}
    for number, package in enumerate(lock.packages):
        with collector.at(location := package_location(number)):
            marker = package.marker and _without_groups(package.marker, groups)
            if marker == package.marker or collector.may_apply(marker):
                _add(package, Entry(package.name, marker=marker), location, collector)


def _without_groups(marker: Marker, groups: Collection[str]) -> Marker:
    """Replace the tests for extras and groups, which are valid only in a lock file, with their results."""

    def result(test: re.Match[str]) -> str:
        is_selected = test[3] == "dependency_groups" and canonicalize_name(test[1]) in groups
        return _CONSTANTS[is_selected == (test[2] == "in")]

    return Marker(_GROUP_TEST.sub(result, str(marker)))


def _add(package: Package, entry: Entry, location: Location, collector: Collector) -> None:
    def add_url(url: str, subdirectory: str | None = None, files: Sequence[File] = ()) -> None:
        url = collector.without_credentials(url, location)
        fragment = f"#subdirectory={quote(subdirectory)}" if subdirectory else ""
        collector.add(replace(entry, url=url + fragment), location, _hashes(files))

    def url_of(path: str | None) -> str:
        return (location.directory / (path or "")).resolve().as_uri()

    files: list[PackageWheel | PackageSdist] = [*(package.wheels or ()), *([package.sdist] if package.sdist else [])]
    if vcs := package.vcs:
        url = (vcs.url or url_of(vcs.path)).removeprefix(f"{vcs.type}+")
        add_url(f"{vcs.type}+{url}@{vcs.commit_id}", vcs.subdirectory)
    elif directory := package.directory:
        add_url(url_of(directory.path), directory.subdirectory)
    elif archive := package.archive:
        add_url(archive.url or url_of(archive.path), archive.subdirectory, [archive])
    elif package.version and all(file.url and (package.index or _PYPI_FILE.search(file.url)) for file in files):
        if package.index:
            collector.set_package_index(entry, collector.without_credentials(package.index, location))
        collector.add(replace(entry, specifier=f"=={package.version}"), location, _hashes(files))
    elif collector.applies(entry.marker):
        file = _best_file(package, collector)
        add_url(file.url or url_of(file.path), files=[file])


def _hashes(files: Sequence[File]) -> list[str]:
    return [f"{algorithm}:{digest}" for file in files for algorithm, digest in file.hashes.items()]


def _best_file(package: Package, collector: Collector) -> PackageWheel | PackageSdist:
    """Select the file of a package whose index is unknown."""
    environment = collector.environment
    version = [int(part) for part in environment.get("python_version", "3").split(".")]
    python = f"cp{''.join(map(str, version))}"
    tags = [(wheel, parse_wheel_filename(wheel.filename)[-1]) for wheel in package.wheels or ()]
    is_linux = re.compile(rf"(many)?linux.*_{environment.get('platform_machine')}").fullmatch
    # The oldest manylinux comes first, because the image's glibc is unknown.
    platforms = sorted({tag.platform for _, wheel_tags in tags for tag in wheel_tags if is_linux(tag.platform)})
    abis = [python, f"{python}m"]
    for tag in (
        *cpython_tags(version, abis, platforms or ["any"]),
        *compatible_tags(version, python, platforms or ["any"]),
    ):
        for wheel, wheel_tags in tags:
            if tag in wheel_tags:
                return wheel
    if not package.sdist:
        raise ConfigError(
            f"{package.name} has no wheel for the image's Python and platform, and no sdist",
            "Lock for that platform, or set `python` to the version that the file was locked for.",
        )
    return package.sdist
