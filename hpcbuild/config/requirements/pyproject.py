"""The dependencies in a pyproject.toml, with its `[tool.uv]` settings. The project itself is not installed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from glob import glob
from pathlib import Path
from urllib.parse import quote

from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name

from hpcbuild.config.documents import Document, Key, read_document
from hpcbuild.config.requirements.collector import Collector
from hpcbuild.config.requirements.entries import Entry, Location, parse_requirement
from hpcbuild.config.requirements.toml_files import Pyproject, UvSource, UvTable, location_of
from hpcbuild.config.requirements.urls import is_remote_wheel
from hpcbuild.util.errors import ConfigError, suggest
from hpcbuild.util.files import display_path, read_text

_UV = ("tool", "uv")
# These settings of uv change how one package is built or selected.
_UNSUPPORTED_SETTINGS = (
    "config-settings",
    "config-settings-package",
    "dependency-metadata",
    "exclude-newer-package",
    "extra-build-dependencies",
    "extra-build-variables",
    "no-build-isolation",
    "no-build-isolation-package",
    "pip",
)


@dataclass(frozen=True)
class _File:
    document: Document
    table: Pyproject

    @classmethod
    def read(cls, path: Path) -> "_File":
        document = read_document(path)
        return cls(document, document.validate(Pyproject))

    @property
    def uv(self) -> UvTable:
        return self.table.tool.uv

    @property
    def name(self) -> str | None:
        return canonicalize_name(self.table.project.name or "") if self.table.project else None

    def members(self) -> list[Path]:
        """Return the directories of the workspace that this file is the root of."""
        directory, workspace = self.document.directory, self.uv.workspace
        if not workspace:
            return []

        def matching(patterns: list[str]) -> set[Path]:  # Path.glob rejects "." and absolute patterns
            return {(directory / name).resolve() for text in patterns for name in glob(text, root_dir=directory)}  # noqa: PTH207

        included, excluded = matching(workspace.members), matching(workspace.exclude)
        return [directory, *(path for path in sorted(included - excluded) if (path / "pyproject.toml").is_file())]

    def workspace_root(self) -> "_File":
        directory = self.document.directory
        for path in (parent / "pyproject.toml" for parent in directory.parents if not self.uv.workspace):
            if path.is_file():
                return parent if directory in (parent := _File.read(path)).members() else self
        return self


def read(path: Path, collector: Collector) -> None:
    file = _File.read(path)
    project = file.table.project
    with Location(file.document.name).prefix_errors():
        if (not project or project.dependencies is None) and file.table.tool.poetry.get("dependencies"):
            raise ConfigError(
                "the dependencies are in Poetry's own format", "Run `poetry export -o requirements.txt`, and use that."
            )
        if not project:
            raise ConfigError(
                "the file has no [project] table, so it declares no dependencies",
                'Use a requirements file, or add a component with build = "pip" to install the project.',
            )
    if project.requires_python:
        with collector.at(location := location_of(file.document, ["project", "requires-python"])):
            collector.require_python(project.requires_python, location)
    _read_settings(file.workspace_root(), collector)
    _Dependencies(collector).add_all(file, ())


class _Dependencies:
    """Adds requirements with their `[tool.uv.sources]`. As in uv, the sources of a local dependency apply too."""

    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._visited: set[tuple[Path, str, bool]] = set()

    def add_all(self, file: _File, extras: Collection[str], *, only_with_source: bool = False) -> None:
        root = file.workspace_root()
        for extra in ("", *map(canonicalize_name, extras)):
            if (key := (file.document.directory, extra, only_with_source)) in self._visited:
                continue
            self._visited.add(key)
            for text, location in _declared(file, extra, may_be_dynamic=only_with_source):
                with self._collector.at(location):
                    text = self._collector.without_credentials(text, location)
                    entry = parse_requirement(text.replace("file:///${PROJECT_ROOT}", file.document.directory.as_uri()))
                    if entry.name == file.name:  # an extra that includes others
                        self.add_all(file, entry.extras, only_with_source=only_with_source)
                    else:
                        self._add(entry, location, file, root, extra, only_with_source)

    def _add(self, entry: Entry, location: Location, file: _File, root: _File, extra: str, is_implied: bool) -> None:
        owner = file if _sources(file, entry, extra) else root
        needs_index = not is_implied or bool(entry.url)
        for source in _sources(owner, entry, extra):
            sourced = replace(entry, marker=_both(entry.marker, source.marker))
            if source.index:
                indexes = {index.name: index for table in (root, file) for index in table.uv.index if index.name}
                if source.index not in indexes:
                    raise ConfigError(
                        f"[[tool.uv.index]] has no index '{source.index}'", suggest(source.index, indexes)
                    )
                if indexes[source.index].format != "flat":
                    url = self._collector.without_credentials(indexes[source.index].url, location)
                    self._collector.set_package_index(sourced, url)
                if is_implied:  # uv applies a source only to a direct requirement
                    self._collector.add(sourced, location)
            elif self._collector.applies(sourced.marker):
                self._add_direct(sourced, source, replace(location, directory=owner.document.directory), root)
                needs_index = False
        if needs_index:
            self._collector.add(entry, location)

    def _add_direct(self, entry: Entry, source: UvSource, location: Location, root: _File) -> None:
        fragment = f"#subdirectory={quote(source.subdirectory)}" if source.subdirectory else ""
        if source.git or source.url:
            ref = source.rev or source.tag or source.branch
            url = source.url or f"git+{str(source.git).removeprefix('git+')}{f'@{ref}' if ref else ''}"
            url = self._collector.without_credentials(url, location)
            self._collector.add(replace(entry, url=url + fragment), location)
            return
        path = (location.directory / source.path).resolve() if source.path else _member(root, entry)
        dependency = _File.read(path / "pyproject.toml") if (path / "pyproject.toml").is_file() else None
        # uv installs only the dependencies of a project that is not a package.
        is_package = (
            source.package if source.package is not None else not dependency or dependency.uv.package is not False
        )
        if is_package:
            self._collector.add(replace(entry, url=path.as_uri()), location)
        if dependency:
            self.add_all(dependency, entry.extras, only_with_source=is_package)


def _declared(file: _File, extra: str, *, may_be_dynamic: bool) -> Iterator[tuple[str, Location]]:
    """Yield the project's dependencies, or those of one extra."""
    project, document = file.table.project, file.document
    if not project:
        return
    if extra:
        for name, texts in project.optional_dependencies.items():
            key = ["project", "optional-dependencies", name]
            yield from ((text, location_of(document, key, text)) for text in texts if canonicalize_name(name) == extra)
    elif "dependencies" not in project.dynamic:
        yield from (
            (text, location_of(document, ["project", "dependencies"], text)) for text in project.dependencies or ()
        )
    elif files := file.table.tool.setuptools.dynamic.dependencies:
        for name in files.file:
            with location_of(document, ["tool", "setuptools", "dynamic"], name).prefix_errors():
                lines = read_text(document.directory / name).split("\n")
            for number, line in enumerate(lines, 1):
                if text := f" {line}".partition(" #")[0].strip():
                    yield text, Location(f"{display_path(document.directory / name)}:{number}", document.directory)
    elif not may_be_dynamic:
        raise ConfigError(
            f"{location_of(document, ['project', 'dynamic'])}: only the build backend knows the dynamic dependencies",
            'List them in a requirements file, or add a component with build = "pip" to install the project.',
        )


def _sources(file: _File, entry: Entry, extra: str) -> list[UvSource]:
    return [
        source
        for name, sources in file.uv.sources.items()
        for source in sources
        if canonicalize_name(name) == entry.name
        and not source.group
        and canonicalize_name(source.extra or extra) == extra
    ]


def _both(marker: Marker | None, other: str | None) -> Marker | None:
    try:
        return Marker(f"({marker}) and ({other})" if marker else other) if other else marker
    except InvalidMarker:
        raise ConfigError(f"{other!r} in [tool.uv.sources] is not a marker", "Correct the marker.") from None


def _member(root: _File, entry: Entry) -> Path:
    for directory in root.members():
        if _File.read(directory / "pyproject.toml").name == entry.name:
            return directory
    raise ConfigError(f"{entry.name} is not a member of the workspace", "Add it to [tool.uv.workspace] members.")


def _read_settings(file: _File, collector: Collector) -> None:
    uv = file.uv

    def each(key: Key, texts: Collection[str]) -> Iterator[tuple[str, Location]]:
        for text in texts:
            location = location_of(file.document, [*_UV, *key], text)
            yield collector.without_credentials(text, location), location

    for index in uv.index:
        for url, location in each(["index"], [index.url]):
            with collector.at(location):
                if index.format == "flat":
                    collector.add_find_links(url)
                elif index.default and not index.explicit:
                    collector.set_index(url)
                elif not index.explicit:
                    collector.add_extra_index(url, location)
                    collector.index_strategy = "first-index"
    for url, location in each(["extra-index-url"], uv.extra_index_url):
        collector.add_extra_index(url, location)
        collector.index_strategy = "first-index"
    collector.index_strategy = uv.index_strategy or collector.index_strategy
    for url, location in each(["index-url"], [uv.index_url] if uv.index_url else []):
        with collector.at(location):
            collector.set_index(url)
    for url, location in each(["find-links"], uv.find_links):
        with collector.at(location):
            collector.add_find_links(url)
    for text, location in each(["constraint-dependencies"], uv.constraint_dependencies):
        with collector.at(location):
            collector.add_constraint(parse_requirement(text), location)
    build_constraints = [
        item.get("requirement") if isinstance(item, dict) else item for item in uv.build_constraint_dependencies
    ]
    for key, texts, target in (
        ("override-dependencies", uv.override_dependencies, collector.overrides),
        ("exclude-dependencies", uv.exclude_dependencies, collector.excludes),
        ("build-constraint-dependencies", [*map(str, build_constraints)], collector.build_constraints),
    ):
        for text, location in each([key], texts):
            with collector.at(location):
                if (entry := parse_requirement(text)).url and not is_remote_wheel(entry.url):
                    raise ConfigError(f"{key} cannot build a project from source", "Run `uv lock`, and use uv.lock.")
                target.add(str(entry))
    values = {"prerelease": uv.prerelease, "resolution": uv.resolution, "exclude-newer": uv.exclude_newer}
    collector.options |= {f"--{flag}={value}" for flag, value in values.items() if value}
    collector.options |= {f"--allow-insecure-host={host}" for host in uv.allow_insecure_host}
    collector.options |= {"--no-index"} if uv.no_index else set()
    collector.set_format("no-binary", [":all:"] if uv.no_binary else [])
    collector.set_format("only-binary", [":all:"] if uv.no_build else [])
    collector.set_format("no-binary", uv.no_binary_package)
    collector.set_format("only-binary", uv.no_build_package)
    for key in _UNSUPPORTED_SETTINGS:
        if file.document.data.get("tool", {}).get("uv", {}).get(key):
            collector.warn(
                location_of(file.document, [*_UV, key]),
                f'tool.uv.{key} is ignored. To control how a package is built, make it a component with build = "pip"',
            )
