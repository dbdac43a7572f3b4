"""Determines which files define each imported symbol, and which files are in a process together with a binary."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.linking.linkage import DRIVER_LIBRARY, Linkage
from hpcbuild.audit.linking.loader import Library, check_dependency
from hpcbuild.audit.linking.symbol_matching import defined_imports

_PYTHON_MARKER = "Py_IsInitialized@"  # every interpreter exports it
# Libraries that may be absent without hiding anything, because their symbols are recognized by name or version.
DRIVER_API = re.compile(r"lib(cuda|nvidia-ml)\.so")
SYSTEM_LIBRARY = re.compile(r"ld(-linux|64)|lib(c|m|dl|rt|util|pthread|gcc_s|gomp|stdc\+\+|python3[\w.]*)\.so")

# The files that each DT_NEEDED name may resolve to. A name has none if it is missing or cannot be read.
Dependencies = tuple[tuple[str, tuple[str, ...]], ...]


class Scopes:
    def __init__(self, artifact: Artifact, linkage: Linkage) -> None:
        self._artifact, self._linkage, self._graph = artifact, linkage, linkage.graph
        self._binaries = artifact.binaries
        self.symbols = {
            path: elf.symbols for path, elf in self._binaries.items() if elf.symbols and elf.machine == artifact.machine
        }
        judged = [path for path in self.symbols if not artifact.is_in_conda_cache(path) and not self._is_driver(path)]
        self.programs = [path for path in judged if self._binaries[path].is_executable]
        self.libraries = [path for path in judged if not self._binaries[path].is_executable]
        self.loaded_with = cache(lambda root: {each.real_path for each in self._graph.load(root).libraries.values()})
        self.defined = defined_imports(self.symbols, [_PYTHON_MARKER, *map(_init_function, self.libraries)])
        self.definers: dict[str, set[str]] = defaultdict(set)
        for path, defined in self.defined.items():
            for symbol in defined:
                self.definers[symbol].add(path)

    def is_known(self, dependencies: Dependencies) -> bool:
        return all(
            files or DRIVER_API.match(name) or (not self._artifact.is_rootfs and SYSTEM_LIBRARY.match(name))
            for name, files in dependencies
        )

    def usable(self, path: str, name: str, library: Library | None) -> tuple[str, ...]:
        """Return the file that a name resolved to, unless another rule reports it or its symbols are unknown."""
        if not library or check_dependency(Library(path, path, self._binaries[path]), name, library):
            return ()
        return (library.real_path,) if library.real_path in self.symbols and not DRIVER_LIBRARY.match(name) else ()

    @cached_property
    def dependencies(self) -> dict[str, Dependencies]:
        """The direct dependencies of each library. The host may have loaded those that the loader does not find."""
        unresolved = self._linkage.unresolved if self._artifact.is_rootfs else ()
        reported = {(dependency.requester, dependency.name) for dependency, _ in unresolved}

        def resolve(path: str, name: str) -> tuple[str, ...]:
            if files := self.usable(path, name, self._graph.direct_dependencies[path][name]):
                return files
            if (path, name) in reported or DRIVER_LIBRARY.match(name):
                return ()
            providers = self._linkage.providers[name]
            libraries = (Library(each, each, self._binaries[each]) for each in sorted(providers))
            return tuple(file for library in libraries for file in self.usable(path, name, library))

        return {path: tuple((n, resolve(path, n)) for n in self._binaries[path].needed) for path in self.symbols}

    @cached_property
    def incomplete(self) -> dict[str, str]:
        """The libraries that may get symbols from a file that the audit does not have."""
        dependents = defaultdict(list)
        for path in self.symbols:
            for file in self._dependency_files(path):
                dependents[file].append(path)
        is_rootfs = self._artifact.is_rootfs
        unknown = [path for path in self.symbols if not is_rootfs or not self.is_known(self.dependencies[path])]
        return _reachable(unknown, dependents.__getitem__)

    @cached_property
    def python_roots(self) -> dict[str, str]:
        """For each library that Python loads, the one that it opens. Both `import` and ctypes pass RTLD_NOW."""
        linked = {file for path in self.symbols for file in self._dependency_files(path)}
        opened = [path for path in self.libraries if path not in linked and self._linkage.is_in_python_package(path)]
        return _reachable([*filter(self.is_extension, self.libraries), *opened], self._dependency_files)

    @cached_property
    def interpreters(self) -> list[str]:
        """The programs that contain Python or link it."""
        python = self.definers[_PYTHON_MARKER]
        return [path for path in self.programs if not python.isdisjoint(self.loaded_with(path))]

    @cached_property
    def on_python_rpath(self) -> set[str]:
        loader = self._linkage.loader
        rpaths = {
            each for path in self.interpreters for each in loader.rpaths(Library(path, path, self._binaries[path]))
        }
        return {library.real_path for directory in rpaths for _, library in loader.libraries_in(directory)}

    def _dependency_files(self, path: str) -> list[str]:
        return [file for _, files in self.dependencies[path] for file in files]

    def is_extension(self, path: str) -> bool:
        return _init_function(path) in self.defined[path]

    def _is_driver(self, path: str) -> bool:
        return bool(DRIVER_LIBRARY.match(posixpath.basename(path)))


def _init_function(path: str) -> str:
    """Return the symbol that Python looks up when it imports this file."""
    return f"PyInit_{posixpath.basename(path).partition('.')[0]}@"


def _reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> dict[str, str]:
    """Map each node that can be reached to the nearest of `starts`."""
    found = {start: start for start in starts}
    queue = list(found)
    for node in queue:
        for neighbour in neighbours(node):
            if neighbour not in found:
                found[neighbour] = found[node]
                queue.append(neighbour)
    return found
