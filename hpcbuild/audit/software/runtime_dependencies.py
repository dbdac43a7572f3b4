"""Reads runtime_dependencies.toml, and searches a root file system for the software and the files that it lists."""

import posixpath
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import translate
from functools import cache, cached_property
from pathlib import Path

from hpcbuild.audit.context import AuditContext
from hpcbuild.audit.linking.loader import Library
from hpcbuild.audit.rule_helpers import is_stub


@dataclass(frozen=True)
class RuntimeDependency:
    """An entry of runtime_dependencies.toml, which documents the fields."""

    effect: str
    source: str
    remedy: str = ""
    binary: str = ""
    links: str = ""
    package: str = ""
    libraries: Sequence[str] = ()
    programs: Sequence[str] = ()
    files: Sequence[str] = ()
    if_named: bool = False
    when: str = ""
    unless: Sequence[str] = ()
    optional: str | None = None


@cache
def runtime_dependencies() -> list[RuntimeDependency]:
    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["dependencies"]
    return [RuntimeDependency(**table) for table in tables]


def matching(names: Iterable[str], pattern: str) -> list[str]:
    return [*filter(re.compile("|".join(map(translate, pattern.split("|")))).match, names)] if pattern else []


class RuntimeSearch:
    def __init__(self, context: AuditContext) -> None:
        self._artifact, self._linkage = context.artifact, context.linkage
        # The paths of what the fields `binary`, `links` and `package` can select, by name.
        self._binaries: dict[str, list[str]] = defaultdict(list)
        self._linking: dict[str, list[str]] = defaultdict(list)
        self._packages: dict[str, list[str]] = defaultdict(list)
        for path, file in self._artifact.files.items():
            if self._artifact.is_in_conda_cache(path):
                continue
            if file.elf and file.elf.machine and file.elf.machine == self._artifact.machine:
                if file.elf.is_executable:
                    self._binaries[posixpath.basename(path)].append(path)
                    for name in file.elf.needed:
                        self._linking[name].append(path)
                elif file.elf.soname and not is_stub(context, path):
                    self._binaries[file.elf.soname].append(path)
            for package in file.database.packages if file.database else ():
                if package.type == "pypi" and not self._is_from_conda(path, f"{package.name}-{package.version}"):
                    self._packages[f"{package.name} {package.version}"].append(posixpath.dirname(path))

    def users(self, dependency: RuntimeDependency) -> Iterator[str]:
        """Yield each binary, and the metadata directory of each Python package, that an entry applies to."""
        env = self._artifact.config.env if self._artifact.config else {}
        if any(variable in env for variable in dependency.unless):
            return
        for index, pattern in (
            (self._binaries, dependency.binary),
            (self._linking, dependency.links),
            (self._packages, dependency.package),
        ):
            for name in matching(index, pattern):
                if not dependency.when or self.has_file(dependency.when):
                    yield from index[name]

    def has_file(self, pattern: str) -> bool:
        directories = self._directories_by_file_name
        paths = (f"{directory}/{name}" for name in matching(directories, pattern) for directory in directories[name])
        return any(self._artifact.tree.file(path) and not self._artifact.is_in_conda_cache(path) for path in paths)

    def libraries(self, pattern: str) -> dict[str, list[str]]:
        """Return the paths of the installed libraries that match, by name."""
        providers = self._linkage.providers
        paths = {
            name: [path for path in sorted(providers[name]) if not self._artifact.is_in_conda_cache(path)]
            for name in matching(providers, pattern)
        }
        return {name: paths[name] for name in paths if paths[name]}

    def can_open(self, user: str, name: str, providers: Sequence[str]) -> bool:
        """Return whether dlopen finds a library when a binary or a Python package calls it."""
        linkage, binaries = self._linkage, self._artifact.binaries
        in_python = linkage.is_in_python_package
        if user not in binaries:
            return any(map(in_python, providers)) or self._finds(name, None, [])
        # Python packages preload libraries, so the programs among their files are not what loads them.
        roots = linkage.graph.dependent_roots(user)
        if programs := [root for root in roots if binaries[root].is_executable and not in_python(root)]:
            return all(self._finds_in_process(name, user, program) for program in programs)
        if in_python(user) and any(map(in_python, providers)):
            return True
        # $ORIGIN is the directory in which the loader finds the library, even if that has only a symlink to it.
        found = linkage.loader.find(binaries[user].soname or user)
        caller = found if found and found.real_path == user else Library(user, user, binaries[user])
        return self._finds(name, caller, [caller, *(Library(root, root, binaries[root]) for root in roots)])

    def _finds_in_process(self, name: str, user: str, program: str) -> bool:
        loaded = self._linkage.graph.load(program).libraries
        caller = next(library for library in loaded.values() if library.real_path == user)
        return name in loaded or self._finds(name, caller, loaded.values())

    def _finds(self, name: str, caller: Library | None, loaders: Iterable[Library]) -> bool:
        """Search as dlopen does. It uses the RPATHs of whatever loaded its caller, but not their RUNPATHs."""
        loader = self._linkage.loader
        found = loader.find(name, caller, [directory for library in loaders for directory in loader.rpaths(library)])
        return bool(found and found.elf)

    def _is_from_conda(self, metadata: str, name_and_version: str) -> bool:
        records = self._artifact.tree.names(f"{metadata.rpartition('/lib/python')[0]}/conda-meta")
        return any(record.startswith(f"{name_and_version}-") for record in records)

    @cached_property
    def _directories_by_file_name(self) -> dict[str, list[str]]:
        directories = defaultdict(list)
        for directory, files in self._artifact.tree.walk():
            for name in files:
                directories[name].append(directory)
        return directories
