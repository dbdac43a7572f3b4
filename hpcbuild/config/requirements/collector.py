"""Accumulates what the readers find, in one normal form."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from hpcbuild.config.requirements import urls
from hpcbuild.config.requirements.entries import Entry, Location
from hpcbuild.config.requirements.projects import PythonProject, project_at
from hpcbuild.model.requirements import Requirements
from hpcbuild.util.errors import ConfigError, ErrorCollector

# `packaging` would use the host's value for a marker that the plan does not know.
_IMAGE_MARKERS = {
    "implementation_name": "cpython",
    "os_name": "posix",
    "platform_python_implementation": "CPython",
    "platform_release": "",
    "platform_system": "Linux",
    "platform_version": "",
    "sys_platform": "linux",
}
_PYTHON_VERSIONS = [f"3.{minor}.{patch}" for minor in range(6, 21) for patch in (0, 99)]


class Collector:
    """The attributes that `Requirements` also has mean the same here. Readers add to them directly."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        version = environment.get("python_full_version") or environment.get("python_version")
        self.environment = {**_IMAGE_MARKERS, **(_python_markers(version) if version else {}), **environment}
        self.errors = ErrorCollector()
        self.projects: list[tuple[PythonProject, Collection[str], Location]] = []  # each with its requested extras
        self.conda_components: list[tuple[dict[str, Any], Location]] = []
        self.overrides: set[str] = set()
        self.excludes: set[str] = set()
        self.build_constraints: set[str] = set()
        self.options: set[str] = set()
        self.index_strategy: str | None = None
        self._packages: list[Entry] = []
        self._constraints: set[str] = set()
        self._url_constraints: list[tuple[Entry, Location]] = []
        self._hashes: defaultdict[str, set[str]] = defaultdict(set)
        self._index: str | None = None
        self._extra_indexes: list[str] = []
        self._package_indexes: dict[str, str] = {}
        self._find_links: list[str] = []
        self._formats: dict[str, set[str]] = {"no-binary": set(), "only-binary": set()}
        self._requires_python: dict[str, str] = {}
        self._warnings: list[str] = []

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Record an error in the block with its location, and continue after the block."""
        with self.errors.collect(), location.prefix_errors():
            yield

    def warn(self, location: Location, message: str) -> None:
        self._warnings.append(f"{location}: {message}")

    def without_credentials(self, text: str, location: Location) -> str:
        if (stripped := urls.strip_credentials(text)) != text:
            self.warn(location, urls.CREDENTIALS_WARNING)
        return stripped

    def applies(self, marker: Marker | None, **variables: str) -> bool:
        try:
            return marker is None or marker.evaluate({**self.environment, **variables})
        except (UndefinedComparison, UndefinedEnvironmentName, KeyError):
            raise ConfigError(f"cannot evaluate the marker {marker}", "Correct the marker.") from None

    def may_apply(self, marker: Marker | None) -> bool:
        """Return whether a marker holds on the image's platform for any version of Python."""
        return any(self.applies(marker, **_python_markers(version)) for version in _PYTHON_VERSIONS)

    def add(self, entry: Entry, location: Location, hashes: Collection[str] = ()) -> None:
        """Add a requirement. Each of `hashes` has the form ALGORITHM:DIGEST."""
        if url := entry.url:
            hashes = hashes or urls.fragment_hashes(url)
            if not urls.is_remote_wheel(url):
                if self.applies(entry.marker):
                    project = project_at(url, location.directory, entry.name, _sha256_checksums(hashes))
                    self.projects.append((project, entry.extras, location))
                return
            entry = Entry(entry.name or urls.wheel_name(url), entry.extras, "", url.partition("#")[0], entry.marker)
        self._packages.append(entry)
        self._add_hashes(entry, hashes)

    def add_constraint(self, entry: Entry, location: Location, hashes: Collection[str] = ()) -> None:
        if not entry.name:
            raise ConfigError("a constraint needs a package name", "Use the form NAME @ URL, or make it a requirement.")
        if entry.url and not urls.is_remote_wheel(entry.url):
            self._url_constraints.append((entry, location))
        else:
            self._constraints.add(str(entry))
            self._add_hashes(entry, hashes)

    def _add_hashes(self, entry: Entry, hashes: Collection[str]) -> None:
        # Another platform's hashes must not reject this platform's version, for which the file may have none.
        if entry.name and hashes and self.may_apply(entry.marker):
            self._hashes[entry.name] |= _sha256_checksums(hashes)

    def set_index(self, url: str) -> None:
        self._index = None if urls.is_pypi(url) else urls.index_url(url)

    def add_extra_index(self, url: str, location: Location) -> None:
        with self.at(location):
            self._extra_indexes.append(urls.index_url(url))

    def set_package_index(self, entry: Entry, url: str) -> None:
        if not urls.is_pypi(url) and self.may_apply(entry.marker):
            self._package_indexes[str(Entry(entry.name, marker=entry.marker))] = urls.index_url(url)

    def add_find_links(self, url: str) -> None:
        self._find_links.append(urls.index_url(url, keep_slash=True))

    def set_format(self, option: str, names: Collection[str]) -> None:
        """Apply pip's --no-binary or --only-binary. For each package, the last of them wins."""
        chosen = self._formats[option]
        for name in filter(None, names):
            for formats in self._formats.values():
                formats -= {*formats} if name == ":all:" else {canonicalize_name(name)}
            chosen.clear() if name == ":none:" else chosen.add(canonicalize_name(name))

    def require_python(self, specifier: str, location: Location) -> None:
        try:
            self._requires_python[str(location)] = str(SpecifierSet(specifier))
        except InvalidSpecifier:
            raise ConfigError(f"{specifier!r} is not a version specifier", "Use a form such as '>=3.10'.") from None

    def finish(self) -> None:
        """Apply the constraints that give the source of a project, now that all requirements are known."""
        for constraint, location in self._url_constraints:
            with self.at(location):
                wanted = [
                    entry for entry in self._packages if entry.name == constraint.name and self.applies(entry.marker)
                ]
                if wanted:
                    extras = {extra for entry in wanted for extra in entry.extras}
                    self.add(Entry(constraint.name, extras, "", constraint.url, constraint.marker), location)
                elif all(project.name != constraint.name for project, _, _ in self.projects):
                    self.warn(location, f"this constraint has no effect unless {constraint.name} is a requirement too")

    def requirements(self) -> Requirements:
        # PyPI is the host's index. It is an extra index only if a file has replaced that one.
        extra_indexes = [url for url in self._extra_indexes if self._index or not urls.is_pypi(url)]
        formats = {f"--{option}={name}" for option, names in self._formats.items() for name in names}
        return Requirements(
            packages=tuple(sorted({*map(str, self._packages)})),
            constraints=tuple(sorted(self._constraints)),
            overrides=tuple(sorted(self.overrides)),
            excludes=tuple(sorted(self.excludes)),
            build_constraints=tuple(sorted(self.build_constraints)),
            hashes={name: tuple(sorted(checksums)) for name, checksums in sorted(self._hashes.items())},
            index=self._index,
            extra_indexes=tuple(dict.fromkeys(url for url in extra_indexes if url != self._index)),
            package_indexes=dict(sorted(self._package_indexes.items())),
            index_strategy=self.index_strategy,
            find_links=tuple(dict.fromkeys(self._find_links)),
            options=tuple(sorted(self.options | formats)),
            requires_python=self._requires_python,
            warnings=tuple(dict.fromkeys(self._warnings)),
        )


def _python_markers(version: str) -> dict[str, str]:
    parts = [*version.split("."), "0"]
    full = ".".join(parts[:3])
    return {"python_version": ".".join(parts[:2]), "python_full_version": full, "implementation_version": full}


def _sha256_checksums(hashes: Collection[str]) -> set[str]:
    checksums = {text.lower().removeprefix("sha256:") for text in hashes if text.lower().startswith("sha256:")}
    if hashes and not checksums:
        raise ConfigError("only sha256 hashes are supported", "Add a hash of the form sha256:DIGEST.")
    if invalid := [checksum for checksum in checksums if not re.fullmatch("[0-9a-f]{64}", checksum)]:
        raise ConfigError(f"{invalid[0]!r} is not a sha256 checksum", "Specify all 64 hexadecimal digits.")
    return checksums
