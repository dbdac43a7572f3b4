"""Resolves the dependencies of every binary in a root file system.

A library's unresolved dependency is not reported if the process that loads the library will already have loaded it.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.linking.graph import DependencyGraph
from hpcbuild.audit.linking.loader import Library, Loader, SearchDirectory, UnresolvedDependency

# The libraries that the NVIDIA Container Toolkit mounts from the host. Its own libnvidia-container is not one of them.
DRIVER_LIBRARY = re.compile(
    r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-(?!container)[\w-]+|(GLX|EGL|GLESv2|GLESv1_CM|vdpau)_nvidia)\.so"
)
# Matches the directory of one application, such as /opt/app or /usr/lib/x86_64-linux-gnu/app.
_APPLICATION_DIRECTORY = re.compile(r"(/usr)?(/local)?(/opt|/share|/libexec|/lib(64)?(/\w+-linux-gnu)?)?/[^/]+/")


class Linkage:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self.loader = Loader(artifact)
        native = {path: elf for path, elf in artifact.binaries.items() if elf.machine == artifact.machine}
        roots = [path for path, elf in native.items() if elf.needed and not artifact.is_in_conda_cache(path)]
        self.graph = DependencyGraph(self.loader, native, roots)
        self._has_dependents = cache(lambda path: bool(self.graph.dependent_roots(path)))
        self.providers: dict[str, set[str]] = defaultdict(set)  # the libraries with each file name or soname
        for path, file in artifact.files.items():
            found = artifact.tree.file(path) if file.link or file.elf else None
            if found and found[0] in native:
                for name in filter(None, (posixpath.basename(path), native[found[0]].soname)):
                    self.providers[name].add(found[0])

    @cached_property
    def libraries_on_search_path(self) -> list[tuple[SearchDirectory, Library]]:
        """The libraries in the directories that every process searches, in search order."""
        tree = self._artifact.tree
        return [
            (directory, Library(path, found[0], found[1].elf))
            for directory in self.loader.directories
            for name in tree.names(directory.path)
            if ".so" in name and (found := tree.file(path := posixpath.join(directory.path, name))) and found[1].elf
        ]

    @cached_property
    def unresolved(self) -> list[tuple[UnresolvedDependency, str]]:
        """Each dependency to report, once, with a binary that fails to load because of it. Executables come first."""
        by_root = defaultdict(set)
        for dependency in self.graph.unresolved():
            if DRIVER_LIBRARY.match(dependency.name):
                continue
            roots = self.graph.affected_roots(dependency)
            for root in self._executables_first(roots):
                if self._is_executable(root) or not self._is_satisfied_by_host(root, dependency, roots):
                    by_root[root].add(dependency)
                    break
        return [
            (dependency, root)
            for root in self._executables_first(by_root)
            for dependency in self._in_load_order(root, by_root[root])
        ]

    def _executables_first(self, paths: Iterable[str]) -> list[str]:
        return sorted(paths, key=lambda path: (not self._is_executable(path), path))

    def _in_load_order(self, root: str, unresolved: set[UnresolvedDependency]) -> Iterable[UnresolvedDependency]:
        """Sort dependencies in the order in which the loader meets them. A single one needs no link map."""
        if len(unresolved) == 1:
            return unresolved
        return dict.fromkeys(dependency for dependency in self.graph.load(root).unresolved if dependency in unresolved)

    def _is_executable(self, path: str) -> bool:
        return self._artifact.binaries[path].is_executable

    def _is_satisfied_by_host(self, root: str, dependency: UnresolvedDependency, affected_roots: set[str]) -> bool:
        """Return whether the process that loads the library `root` will already have loaded the dependency.

        A library is never loaded alone, and the loader does not search for a name that is already loaded.
        """
        if any(name.startswith("libc.musl-") for name in self._artifact.binaries[root].needed):
            # In an image without musl, this is an unused build of the library for other systems.
            return not self.loader.find(f"libc.musl-{self._artifact.machine}.so.1")
        # Only a simulated dependent can resolve more than the root does. Other dependents share its unresolved names.
        if self.graph.simulated_dependents[root] - affected_roots:
            return True
        compatible = [
            provider
            for provider in self.providers[dependency.name]
            if dependency.versions <= self._artifact.binaries[provider].versions_defined
        ]
        if any(map(self.is_in_python_package, compatible)):
            return True
        return not self.is_on_search_path(root) and any(
            self._is_loaded_before(provider, root) for provider in compatible
        )

    def _is_loaded_before(self, provider: str, plugin: str) -> bool:
        """Return whether the plug-in's host is likely to have loaded `provider` before the plug-in."""
        if any(map(self._is_executable, self.graph.simulated_dependents[provider])):
            return True
        # The host may be a library, or may open its core library by path, as Java does with lib/server/libjvm.so.
        application = _APPLICATION_DIRECTORY.match(plugin)
        is_below = posixpath.dirname(provider).startswith(f"{posixpath.dirname(plugin)}/")
        uses_origin = "ORIGIN" in str((self._artifact.binaries[plugin].rpath, self._artifact.binaries[plugin].runpath))
        return bool(
            application
            and provider.startswith(application[0])
            and (self._has_dependents(provider) or (is_below and uses_origin))
        )

    def is_on_search_path(self, path: str) -> bool:
        return path in self._search_path_files

    def is_in_python_package(self, path: str) -> bool:
        """Return whether a library belongs to a Python package.

        Python packages load their own and each other's libraries by absolute path before their extension modules.
        """
        return path.startswith(self._python_directories) or bool(re.search(r"/(site|dist)-packages/", path))

    @cached_property
    def _python_directories(self) -> tuple[str, ...]:
        tree = self._artifact.tree
        directories = {
            path[:end] for path in self._artifact.binaries for end, character in enumerate(path) if character == "/"
        }
        return tuple(
            f"{directory}/" for directory in directories if any(n.endswith(".dist-info") for n in tree.names(directory))
        )

    @cached_property
    def _search_path_files(self) -> set[str]:
        return {library.real_path for _, library in self.libraries_on_search_path}
