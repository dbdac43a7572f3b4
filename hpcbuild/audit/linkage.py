"""Resolves the dependencies of every binary in a system, and tells real gaps from those that a host process fills."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property

from hpcbuild.audit.graph import DependencyGraph
from hpcbuild.audit.loader import Gap, Library, Loader, SearchedDirectory
from hpcbuild.audit.subject import Subject

# What the container toolkit mounts from the host. nvidia-container-toolkit's own libnvidia-container is not.
DRIVER_LIBRARY = re.compile(
    r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-(?!container)[\w-]+|(GLX|EGL|GLESv2|GLESv1_CM|vdpau)_nvidia)\.so"
)
# The folder that belongs to one application, as in /opt/app and /usr/lib/x86_64-linux-gnu/app.
_APPLICATION = re.compile(r"(/usr)?(/local)?(/opt|/share|/libexec|/lib(64)?(/\w+-linux-gnu)?)?/[^/]+/")


class Linkage:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.loader = Loader(subject)
        native = {path: elf for path, elf in subject.binaries.items() if elf.machine == subject.machine}
        roots = [path for path, elf in native.items() if elf.needed and not self._is_only_cached(path)]
        self.graph = DependencyGraph(self.loader, native, roots)
        self._has_users = cache(lambda path: bool(self.graph.users(path)))
        self.providers: dict[str, set[str]] = defaultdict(set)  # every file that could answer to a name
        for path, file in subject.files.items():
            found = subject.tree.file(path) if file.link or file.elf else None
            if found and found[0] in native:
                for name in filter(None, (posixpath.basename(path), native[found[0]].soname)):
                    self.providers[name].add(found[0])

    @cached_property
    def on_path(self) -> list[tuple[SearchedDirectory, Library]]:
        """Each library in a folder that every process searches, in order."""
        tree = self._subject.tree
        return [
            (directory, Library(path, found[0], found[1].elf))
            for directory in self.loader.directories
            for name in tree.names(directory.path)
            if ".so" in name and (found := tree.file(path := posixpath.join(directory.path, name))) and found[1].elf
        ]

    @cached_property
    def gaps(self) -> list[tuple[Gap, str]]:
        """Each real gap once, with what fails to start or load because of it. Programs come first."""
        by_root = defaultdict(set)
        for gap in self.graph.gaps():
            if DRIVER_LIBRARY.match(gap.name):
                continue
            roots = self.graph.roots_with(gap)
            for root in self._programs_first(roots):
                if self._is_program(root) or not self._is_filled_by_a_host(root, gap, roots):
                    by_root[root].add(gap)
                    break
        return [(gap, root) for root in self._programs_first(by_root) for gap in self._in_order(root, by_root[root])]

    def _programs_first(self, paths: Iterable[str]) -> list[str]:
        return sorted(paths, key=lambda path: (not self._is_program(path), path))

    def _in_order(self, root: str, gaps: set[Gap]) -> Iterable[Gap]:
        """As the loader meets them. That takes a load, which a single gap does not need."""
        return gaps if len(gaps) == 1 else dict.fromkeys(gap for gap in self.graph.load(root).gaps if gap in gaps)

    def _is_only_cached(self, path: str) -> bool:
        """conda keeps each package apart in a cache, from which nothing is run."""
        package = re.match(r".*/pkgs/[^/]+/", path)
        return bool(package and self._subject.tree.resolve(f"{package[0]}info/index.json"))

    def _is_program(self, path: str) -> bool:
        return self._subject.binaries[path].is_program

    def _is_filled_by_a_host(self, root: str, gap: Gap, roots_with_gap: set[str]) -> bool:
        """A library is never loaded alone, and a name that the process already has is not searched for."""
        if any(name.startswith("libc.musl-") for name in self._subject.binaries[root].needed):
            return not self.loader.find(f"libc.musl-{self._subject.machine}.so.1")  # a variant for other systems
        if self.graph.loaded_users[root] - roots_with_gap:  # any other user has all of the root's gaps
            return True
        fitting = [p for p in self.providers[gap.name] if gap.versions <= self._subject.binaries[p].versions_defined]
        if any(map(self._is_pythons, fitting)):
            return True
        return root not in self._findable and any(self._comes_before(provider, root) for provider in fitting)

    def _comes_before(self, provider: str, plug_in: str) -> bool:
        if any(map(self._is_program, self.graph.loaded_users[provider])):
            return True
        # A host that is itself a library; or one that opens its core by path, as Java does lib/server/libjvm.so.
        home = _APPLICATION.match(plug_in)
        is_below = posixpath.dirname(provider).startswith(f"{posixpath.dirname(plug_in)}/")
        is_movable = "ORIGIN" in str((self._subject.binaries[plug_in].rpath, self._subject.binaries[plug_in].runpath))
        return bool(home and provider.startswith(home[0]) and (self._has_users(provider) or (is_below and is_movable)))

    def _is_pythons(self, path: str) -> bool:
        """Packages load their own libraries, and each other's, by full path before their extensions."""
        return path.startswith(self._python_directories) or bool(re.search(r"/(site|dist)-packages/", path))

    @cached_property
    def _python_directories(self) -> tuple[str, ...]:
        tree = self._subject.tree
        directories = {path[:end] for path in self._subject.binaries for end, sign in enumerate(path) if sign == "/"}
        return tuple(
            f"{directory}/" for directory in directories if any(n.endswith(".dist-info") for n in tree.names(directory))
        )

    @cached_property
    def _findable(self) -> set[str]:
        return {library.real for _, library in self.on_path}
