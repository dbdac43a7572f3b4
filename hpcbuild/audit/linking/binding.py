"""Finds the imported symbols that the dynamic loader will not be able to bind.

A program's link map shows exactly which files can define a symbol. A library is loaded into an unknown process, which
may define any symbol that some file in the image exports. If no file does, the library may be a plug-in for a host that
is not installed, so it is reported only if Python imports it, or if one of its own libraries should have the symbol.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.formats.symbol_names import prefix_hash
from hpcbuild.audit.linking.linkage import Linkage
from hpcbuild.audit.linking.symbol_scopes import DRIVER_API, SYSTEM_LIBRARY, Dependencies, Scopes

# The CUDA driver API and NVML come from the host's driver, even if the image has a stub, and Python's API from Python.
_HOST_SYMBOL = re.compile(r"(cu|cudbg|nvml)[A-Z]|_*Py[A-Z_]")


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


class Binding:
    def __init__(self, artifact: Artifact, linkage: Linkage) -> None:
        self._artifact, self._linkage, self._graph = artifact, linkage, linkage.graph
        self._binaries = artifact.binaries
        self._scopes = Scopes(artifact, linkage)
        self._unbound = cache(self._find_unbound)

    def undefined_symbols(self) -> Iterator[UndefinedSymbol]:
        """Yield the undefined symbols. A library's symbol can appear once for each program that loads it."""
        for path in self._scopes.programs:
            yield from self._check_program(path)
        for path in self._scopes.libraries:
            yield from self._check_library(path)

    def _check_program(self, root: str) -> Iterator[UndefinedSymbol]:
        scopes = self._scopes
        link_map, loaded = self._graph.load(root), scopes.loaded_with(root)
        missing = [each for each in link_map.unresolved if not DRIVER_API.match(each.name)]
        if missing and self._artifact.is_rootfs:
            return
        is_complete = not missing and loaded <= scopes.symbols.keys() and self._artifact.is_rootfs
        binds_now = bool(self._artifact.config and self._artifact.config.env.get("LD_BIND_NOW"))
        for path in sorted(loaded & scopes.symbols.keys()):
            dependencies = tuple(
                (name, scopes.usable(path, name, link_map.libraries.get(name))) for name in self._binaries[path].needed
            )
            for symbol, library, is_lazy in self._unbound(path, dependencies):
                if not scopes.definers[symbol].isdisjoint(loaded) or not (library or is_complete):
                    continue
                other_copy = self._other_copy(symbol, library)
                undefined = UndefinedSymbol(path, symbol, root, library, other_copy, is_lazy and not binds_now)
                # An underlinked library may never make the call, or the program may open the definer first.
                is_underlinked = path != root and (not library or (scopes.definers[symbol] and not other_copy))
                if not (undefined.is_lazy and is_underlinked):
                    yield undefined

    def _check_library(self, path: str) -> Iterator[UndefinedSymbol]:
        scopes = self._scopes
        root = scopes.python_roots.get(path)
        for symbol, library, is_lazy in self._unbound(path, scopes.dependencies[path]):
            # A part of another glibc, such as one in a compiler's sysroot, is never loaded with this one.
            if symbol.endswith("@GLIBC_PRIVATE"):
                continue
            undefined = UndefinedSymbol(path, symbol, root or path, library, None, is_lazy and not root)
            if library and not scopes.definers[symbol]:
                yield undefined
            elif library:
                yield from self._check_definers(undefined)
            elif root and scopes.is_extension(root) and not scopes.definers[symbol] and path not in scopes.incomplete:
                # A module that links no library of its own may be for a framework that is not installed.
                yield replace(undefined, is_certain=not all(map(SYSTEM_LIBRARY.match, self._binaries[root].needed)))

    def _check_definers(self, undefined: UndefinedSymbol) -> Iterator[UndefinedSymbol]:
        """Yield a library's symbol if the files that define it are unlikely to be in the library's process."""
        scopes = self._scopes
        path, definers = undefined.requester, scopes.definers[undefined.symbol]
        other_copy, is_for_python = self._other_copy(undefined.symbol, undefined.library), path in scopes.python_roots
        if is_for_python and (other_copy or not any(map(self._linkage.is_in_python_package, definers))):
            hosts = [undefined.root, *scopes.interpreters]
        elif other_copy and self._linkage.is_on_search_path(path):
            hosts = [path]
        else:
            return
        if any(
            not definers.isdisjoint(scopes.loaded_with(h)) for h in (*hosts, *self._graph.simulated_dependents[path])
        ):
            return
        # A module inherits the RPATH of the program that opens it. That is how conda's Python finds its libraries.
        if is_for_python and self._binaries[path].runpath is None and not definers.isdisjoint(scopes.on_python_rpath):
            return
        may_be_opened = any(
            each in scopes.python_roots or self._linkage.is_in_python_package(each) for each in definers
        )
        is_certain = is_for_python and bool(other_copy) and not may_be_opened
        yield replace(undefined, definer=other_copy or min(definers), is_certain=is_certain)

    def _find_unbound(self, path: str, dependencies: Dependencies) -> list[tuple[str, str | None, bool]]:
        """Return each import that the direct dependencies lack, the one that should have it, and whether it is lazy.

        A dependency should have a symbol if it had the symbol's version at link time, or exports the same prefix.
        """
        scopes = self._scopes
        if not scopes.is_known(dependencies):
            return []
        files = [*dict.fromkeys(file for _, files in dependencies for file in files)]
        unbound = scopes.symbols[path].imports
        for file in (path, *files):
            unbound -= unbound & scopes.defined[file]  # this takes the time of the smaller set
        if not (symbols := sorted(filterfalse(_HOST_SYMBOL.match, unbound))):
            return []
        needed, lazy = self._binaries[path].versions_needed, set(scopes.symbols[path].lazy.split("\0"))
        # Several libraries can have the same version. If one of them is absent, it may be the one with the symbol.
        by_version = {
            version: next(iter(found), None)
            for name, found in sorted(dict(dependencies).items(), key=lambda dependency: not dependency[1])
            for version in needed.get(name, ())
        }
        by_prefix = {
            key: file for file in reversed(files) for key in memoryview(scopes.symbols[file].prefixes).cast("I")
        }
        return [
            (symbol, by_version.get(version) if version else by_prefix.get(prefix_hash(name)), symbol in lazy)
            for symbol in symbols
            for name, _, version in [symbol.rpartition("@")]
        ]

    def _other_copy(self, symbol: str, library: str | None) -> str | None:
        """Return another version of the library, with the same name, that defines the symbol."""
        name = library and (self._binaries[library].soname or posixpath.basename(library))
        copies = self._scopes.definers[symbol] & self._linkage.providers[name] if name else set()
        return min((path for path in copies if not self._artifact.is_in_conda_cache(path)), default=None)
