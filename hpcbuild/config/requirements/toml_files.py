"""The parts of pyproject.toml and uv.lock that hpcbuild reads. Other keys belong to other tools, and are ignored."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from hpcbuild.config.documents import Document, Key
from hpcbuild.config.requirements.entries import Location
from hpcbuild.config.values import OneOrMany, Shorthand


def location_of(document: Document, key: Key, text: str = "") -> Location:
    """Return the location of a key, or of the first line from there on that has `text` as a string."""
    location = document.location(key).split(": ")[0]
    name, _, line = location.rpartition(":")
    if text and line.isdigit():
        lines = list(enumerate(document.text.split("\n"), 1))[int(line) - 1 :]
        line = next((str(n) for n, content in lines if f'"{text}"' in content or f"'{text}'" in content), line)
        location = f"{name}:{line}"
    return Location(location, document.directory)


def sibling(path: Path, name: str) -> Path | None:
    """Return the file with this name, in any letter case, in the directory of `path`."""
    return next((other for other in sorted(path.parent.iterdir(), reverse=True) if other.name.lower() == name), None)


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, alias_generator=lambda name: name.replace("_", "-"))


class ProjectTable(_Table):
    name: str | None = None
    requires_python: str | None = None
    dependencies: list[str] | None = None
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class UvSource(_Table):
    index: str | None = None
    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    url: str | None = None
    path: str | None = None
    workspace: bool = False
    subdirectory: str | None = None
    package: bool | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None


class UvIndex(_Table):
    url: str
    name: str | None = None
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class UvWorkspace(_Table):
    members: list[str] = []
    exclude: list[str] = []


_OneOrManyTables = Shorthand(lambda value: [value] if isinstance(value, dict) else value, ("object",))


class UvTable(_Table):
    sources: dict[str, Annotated[list[UvSource], _OneOrManyTables]] = {}
    workspace: UvWorkspace | None = None
    package: bool | None = None
    index: list[UvIndex] = []
    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False
    index_strategy: str | None = None
    allow_insecure_host: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    exclude_dependencies: list[str] = []
    build_constraint_dependencies: list[Any] = []
    prerelease: str | None = None
    resolution: str | None = None
    exclude_newer: Any = None
    no_binary: bool = False
    no_binary_package: list[str] = []
    no_build: bool = False
    no_build_package: list[str] = []


class _DynamicFiles(_Table):
    file: Annotated[list[str], OneOrMany]


class _SetuptoolsDynamic(_Table):
    dependencies: _DynamicFiles | None = None


class _Setuptools(_Table):
    dynamic: _SetuptoolsDynamic = Field(default_factory=_SetuptoolsDynamic)


class _Tools(_Table):
    uv: UvTable = Field(default_factory=UvTable)
    setuptools: _Setuptools = Field(default_factory=_Setuptools)
    poetry: dict[str, Any] = {}


class Pyproject(_Table):
    project: ProjectTable | None = None
    tool: _Tools = Field(default_factory=_Tools)


class LockedFile(_Table):
    hash: str | None = None


class LockedPackage(_Table):
    name: str
    version: str | None = None
    source: dict[str, str]
    sdist: LockedFile | None = None
    wheels: list[LockedFile] = []

    @property
    def hashes(self) -> set[str | None]:
        return {file.hash for file in [self.sdist, *self.wheels] if file}


class _Manifest(_Table):
    overrides: list[dict[str, Any]] = []
    excludes: list[Any] = []


class UvLock(_Table):
    requires_python: str | None = None
    manifest: _Manifest = Field(default_factory=_Manifest)
    package: list[LockedPackage] = []
