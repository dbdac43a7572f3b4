"""Finds the imported symbols that the dynamic loader will not be able to bind.

A program's link map shows exactly which files can define a symbol. A library is loaded into an unknown process, which
may define any symbol that some file in the image exports. If no file does, the library may be a plug-in for a host that
is not installed, so it is reported only if Python imports it, or if one of its own libraries should have the symbol.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import filterfalse

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.linkage import DRIVER_LIBRARY, Linkage
from hpcbuild.audit.loader import Library, check_dependency
from hpcbuild.audit.symbol_matching import defined_imports
from hpcbuild.audit.symbol_names import prefix_hash

# The CUDA driver API and NVML come from the host's driver, even if the image has a stub, and Python's API from Python.
_HOST_SYMBOL = re.compile(r"(cu|cudbg|nvml)[A-Z]|_*Py[A-Z_]")
_PYTHON_MARKER = "Py_IsInitialized@"  # every interpreter exports it
# Libraries that may be absent without hiding anything, because their symbols are recognized by name or version.
_DRIVER_API = re.compile(r"lib(cuda|nvidia-ml)\.so")
_SYSTEM_LIBRARY = re.compile(r"ld(-linux|64)|lib(c|m|dl|rt|util|pthread|gcc_s|gomp|stdc\+\+|python3[\w.]*)\.so")


@dataclass(frozen=True)
class UndefinedSymbol:
    requester: str
    symbol: str  # name@version
    root: str  # the program or Python module that loads the requester, or the requester itself
    library: str | None  # the dependency that should define it
    definer: str | None  # a file that defines it, but is not loaded
    is_lazy: bool  # whether the file loads, and fails only when it calls the function
    is_certain: bool = True  # False if the process may open `definer` by its path, or may never import the module

    @property
    def is_fatal(self) -> bool:
        return self.is_certain and not self.is_lazy


# The files that each DT_NEEDED name may resolve to. A name has none if it is missing or cannot be read.
Dependencies = tuple[tuple[str, tuple[str, ...]], ...]


class Binding:
    def __init__(self, artifact: Artifact, linkage: Linkage) -> None:
        self._artifact, self._linkage, self._graph = artifact, linkage, linkage.graph
        self._binaries = artifact.binaries
        self._symbols = {
            path: elf.symbols for path, elf in self._binaries.items() if elf.symbols and elf.machine == artifact.machine
        }
        judged = [path for path in self._symbols if not artifact.is_in_conda_cache(path) and not self._is_driver(path)]
        self._programs = [path for path in judged if self._binaries[path].is_executable]
        self._libraries = [path for path in judged if not self._binaries[path].is_executable]
        self._unbound = cache(self._find_unbound)
        self._loaded_with = cache(lambda root: {each.real_path for each in self._graph.load(root).libraries.values()})
        self._defined = defined_imports(self._symbols, [_PYTHON_MARKER, *map(_init_function, self._libraries)])
        self._definers: dict[str, set[str]] = defaultdict(set)
        for path, defined in self._defined.items():
            for symbol in defined:
                self._definers[symbol].add(path)

    def undefined_symbols(self) -> Iterator[UndefinedSymbol]:
        """Yield the undefined symbols. A library's symbol can appear once for each program that loads it."""
        for path in self._programs:
            yield from self._check_program(path)
        for path in self._libraries:
            yield from self._check_library(path)

    def _check_program(self, root: str) -> Iterator[UndefinedSymbol]:
        link_map, loaded = self._graph.load(root), self._loaded_with(root)
        missing = [each for each in link_map.unresolved if not _DRIVER_API.match(each.name)]
        if missing and self._artifact.is_rootfs:
            return
        is_complete = not missing and loaded <= self._symbols.keys() and self._artifact.is_rootfs
        binds_now = bool(self._artifact.config and self._artifact.config.env.get("LD_BIND_NOW"))
        for path in sorted(loaded & self._symbols.keys()):
            dependencies = tuple(
                (name, self._usable(path, name, link_map.libraries.get(name))) for name in self._binaries[path].needed
            )
            for symbol, library, is_lazy in self._unbound(path, dependencies):
                if not self._definers[symbol].isdisjoint(loaded) or not (library or is_complete):
                    continue
                other_copy = self._other_copy(symbol, library)
                undefined = UndefinedSymbol(path, symbol, root, library, other_copy, is_lazy and not binds_now)
                # An underlinked library may never make the call, or the program may open the definer first.
                is_underlinked = path != root and (not library or (self._definers[symbol] and not other_copy))
                if not (undefined.is_lazy and is_underlinked):
                    yield undefined

    def _check_library(self, path: str) -> Iterator[UndefinedSymbol]:
        root = self._python_roots.get(path)
        for symbol, library, is_lazy in self._unbound(path, self._dependencies[path]):
            # A part of another glibc, such as one in a compiler's sysroot, is never loaded with this one.
            if symbol.endswith("@GLIBC_PRIVATE"):
                continue
            undefined = UndefinedSymbol(path, symbol, root or path, library, None, is_lazy and not root)
            if library and not self._definers[symbol]:
                yield undefined
            elif library:
                yield from self._check_definers(undefined)
            elif root and self._is_extension(root) and not self._definers[symbol] and path not in self._incomplete:
                # A module that links no library of its own may be for a framework that is not installed.
                yield replace(undefined, is_certain=not all(map(_SYSTEM_LIBRARY.match, self._binaries[root].needed)))

    def _check_definers(self, undefined: UndefinedSymbol) -> Iterator[UndefinedSymbol]:
        """Yield a library's symbol if the files that define it are unlikely to be in the library's process."""
        path, definers = undefined.requester, self._definers[undefined.symbol]
        other_copy, is_for_python = self._other_copy(undefined.symbol, undefined.library), path in self._python_roots
        if is_for_python and (other_copy or not any(map(self._linkage.is_in_python_package, definers))):
            hosts = [undefined.root, *self._interpreters]
        elif other_copy and self._linkage.is_on_search_path(path):
            hosts = [path]
        else:
            return
        if any(
            not definers.isdisjoint(self._loaded_with(h)) for h in (*hosts, *self._graph.simulated_dependents[path])
        ):
            return
        # A module inherits the RPATH of the program that opens it. That is how conda's Python finds its libraries.
        if is_for_python and self._binaries[path].runpath is None and not definers.isdisjoint(self._on_python_rpath):
            return
        may_be_opened = any(each in self._python_roots or self._linkage.is_in_python_package(each) for each in definers)
        is_certain = is_for_python and bool(other_copy) and not may_be_opened
        yield replace(undefined, definer=other_copy or min(definers), is_certain=is_certain)

    def _find_unbound(self, path: str, dependencies: Dependencies) -> list[tuple[str, str | None, bool]]:
        """Return each import that the direct dependencies lack, the one that should have it, and whether it is lazy.

        A dependency should have a symbol if it had the symbol's version at link time, or exports the same prefix.
        """
        if not self._is_known(dependencies):
            return []
        files = [*dict.fromkeys(file for _, files in dependencies for file in files)]
        unbound = self._symbols[path].imports
        for file in (path, *files):
            unbound -= unbound & self._defined[file]  # this takes the time of the smaller set
        if not (symbols := sorted(filterfalse(_HOST_SYMBOL.match, unbound))):
            return []
        needed, lazy = self._binaries[path].versions_needed, set(self._symbols[path].lazy.split("\0"))
        # Several libraries can have the same version. If one of them is absent, it may be the one with the symbol.
        by_version = {
            version: next(iter(found), None)
            for name, found in sorted(dict(dependencies[::-1]).items(), key=lambda dependency: not dependency[1])
            for version in needed.get(name, ())
        }
        by_prefix = {
            key: file for file in reversed(files) for key in memoryview(self._symbols[file].prefixes).cast("I")
        }
        return [
            (symbol, by_version.get(version) if version else by_prefix.get(prefix_hash(name)), symbol in lazy)
            for symbol in symbols
            for name, _, version in [symbol.rpartition("@")]
        ]

    def _is_known(self, dependencies: Dependencies) -> bool:
        return all(
            files or _DRIVER_API.match(name) or (not self._artifact.is_rootfs and _SYSTEM_LIBRARY.match(name))
            for name, files in dependencies
        )

    def _other_copy(self, symbol: str, library: str | None) -> str | None:
        """Return another version of the library, with the same name, that defines the symbol."""
        name = library and (self._binaries[library].soname or posixpath.basename(library))
        copies = self._definers[symbol] & self._linkage.providers[name] if name else set()
        return min((path for path in copies if not self._artifact.is_in_conda_cache(path)), default=None)

    def _usable(self, path: str, name: str, library: Library | None) -> tuple[str, ...]:
        """Return the file that a name resolved to, unless another rule reports it or its symbols are unknown."""
        if not library or check_dependency(Library(path, path, self._binaries[path]), name, library):
            return ()
        return (library.real_path,) if library.real_path in self._symbols and not DRIVER_LIBRARY.match(name) else ()

    @cached_property
    def _dependencies(self) -> dict[str, Dependencies]:
        """The direct dependencies of each library. The host may have loaded those that the loader does not find."""
        unresolved = self._linkage.unresolved if self._artifact.is_rootfs else ()
        reported = {(dependency.requester, dependency.name) for dependency, _ in unresolved}

        def resolve(path: str, name: str) -> tuple[str, ...]:
            if files := self._usable(path, name, self._graph.direct_dependencies[path][name]):
                return files
            if (path, name) in reported or DRIVER_LIBRARY.match(name):
                return ()
            providers = self._linkage.providers[name]
            libraries = (Library(each, each, self._binaries[each]) for each in sorted(providers))
            return tuple(file for library in libraries for file in self._usable(path, name, library))

        return {path: tuple((n, resolve(path, n)) for n in self._binaries[path].needed) for path in self._symbols}

    @cached_property
    def _incomplete(self) -> dict[str, str]:
        """The libraries that may get symbols from a file that the audit does not have."""
        dependents = defaultdict(list)
        for path in self._symbols:
            for file in self._dependency_files(path):
                dependents[file].append(path)
        is_rootfs = self._artifact.is_rootfs
        unknown = [path for path in self._symbols if not is_rootfs or not self._is_known(self._dependencies[path])]
        return _reachable(unknown, dependents.__getitem__)

    @cached_property
    def _python_roots(self) -> dict[str, str]:
        """For each library that Python loads, the one that it opens. Both `import` and ctypes pass RTLD_NOW."""
        linked = {file for path in self._symbols for file in self._dependency_files(path)}
        opened = [path for path in self._libraries if path not in linked and self._linkage.is_in_python_package(path)]
        return _reachable([*filter(self._is_extension, self._libraries), *opened], self._dependency_files)

    @cached_property
    def _interpreters(self) -> list[str]:
        """The programs that contain Python or link it."""
        python = self._definers[_PYTHON_MARKER]
        return [path for path in self._programs if not python.isdisjoint(self._loaded_with(path))]

    @cached_property
    def _on_python_rpath(self) -> set[str]:
        loader = self._linkage.loader
        rpaths = {
            each for path in self._interpreters for each in loader.rpaths(Library(path, path, self._binaries[path]))
        }
        return {library.real_path for directory in rpaths for _, library in loader.libraries_in(directory)}

    def _dependency_files(self, path: str) -> list[str]:
        return [file for _, files in self._dependencies[path] for file in files]

    def _is_extension(self, path: str) -> bool:
        return _init_function(path) in self._defined[path]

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
