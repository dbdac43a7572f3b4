"""Tells what each binary's process would hold, without loading each binary.

To load every library of a chain takes quadratic time. But most libraries get the same dependencies in any process, so
their loads are reachability in one graph. Only programs, and irregular libraries, for which that may fail, are loaded.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from hpcbuild.audit.elf import Elf
from hpcbuild.audit.loader import Gap, Library, Load, Loader, gap_of


class DependencyGraph:
    def __init__(self, loader: Loader, binaries: Mapping[str, Elf], roots: Collection[str]) -> None:
        """`roots` are the binaries that a process may start from."""
        self._loader, self._binaries = loader, binaries
        self._dependents: dict[str, set[str]] = defaultdict(set)
        # By name, then by the file that it resolves to, or None: the binaries that resolve it so.
        self._resolutions: dict[str, dict[str | None, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._gaps: set[Gap] = set()
        self._irregular: set[str] = set()
        for path, elf in binaries.items():
            self._add(path, elf)
        self._irregular = self._reaching(self._irregular, set())
        self._mark_conflicts()

        self._regular = {path for path in roots if path not in self._irregular and not binaries[path].is_program}
        self._loads = {path: loader.load(path) for path in roots if path not in self._regular}
        self.loaded_users: dict[str, set[str]] = defaultdict(set)  # the users that are programs or irregular
        self._loaded_gaps: dict[Gap, set[str]] = defaultdict(set)
        for root, load in self._loads.items():
            for library in load.libraries.values():
                if library.real != root:
                    self.loaded_users[library.real].add(root)
            for gap in load.gaps:
                self._loaded_gaps[gap].add(root)

    def load(self, root: str) -> Load:
        """This walks all of the root's dependencies, so call it only for a root that has a finding."""
        return self._loads.get(root) or self._loader.load(root)

    def users(self, path: str) -> set[str]:
        """The other roots that bring a library in."""
        return (self._regular_roots_of([path]) - {path}) | self.loaded_users[path]

    def gaps(self) -> set[Gap]:
        return self._gaps | self._loaded_gaps.keys()

    def roots_with(self, gap: Gap) -> set[str]:
        return self._regular_roots_of([gap.needer] if gap in self._gaps else []) | self._loaded_gaps[gap]

    def libraries_named(self, pattern: re.Pattern[str]) -> dict[str, set[str]]:
        """For each root, the libraries in its process that answer to a matching name."""
        found = defaultdict(set)
        for root, load in self._loads.items():
            found[root] = {library.real for name, library in load.libraries.items() if pattern.match(name)}
        for name in filter(pattern.match, self._resolutions):
            for real, needers in self._resolutions[name].items():
                if real and real in self._binaries:
                    for root in self._regular_roots_of(needers):
                        found[root].add(real)
        return found

    def _add(self, path: str, elf: Elf) -> None:
        """Resolves a binary's direct dependencies as if it were loaded alone."""
        needer = Library(path, path, elf)
        rpaths = self._loader.rpaths(needer)
        self._resolutions[elf.soname or path][path].add(path)
        for name in (*self._loader.preloaded, *elf.needed):
            library = self._loader.find(name, needer, rpaths)
            self._resolutions[name][library.real if library else None].add(path)
            if library:
                self._dependents[library.real].add(path)
                if library.has_other_origin:
                    self._irregular.add(path)
            if gap := gap_of(needer, name, library):
                self._gaps.add(gap)
                if name not in elf.needed:  # only the root of a process has the gaps of LD_PRELOAD
                    self._irregular.add(path)

    def _mark_conflicts(self) -> None:
        """A binary is irregular if a name resolves in two ways below it: the order of loading then decides."""
        # Dependencies inherit an RPATH, so its folder is a node that resolves every name in it.
        directories = set()
        for path, elf in self._binaries.items():
            for directory in self._loader.rpaths(Library(path, path, elf)):
                directories.add(node := f"{directory}/")
                self._dependents[node].add(path)
        inherited: dict[str, dict[str | None, set[str]]] = defaultdict(lambda: defaultdict(set))
        for directory in directories:
            for name, library in self._loader.libraries_in(directory):
                inherited[name][library.path if library.has_other_origin else library.real].add(directory)
        for name, direct in self._resolutions.items():
            if len(files := direct.keys() | inherited[name].keys()) > 1:
                counts: Counter[str] = Counter()
                for file in files:
                    counts.update(self._reaching([*direct.get(file, ()), *inherited[name][file]], self._irregular))
                self._irregular.update(node for node, count in counts.items() if count > 1)

    def _regular_roots_of(self, paths: Iterable[str]) -> set[str]:
        return self._regular & self._reaching(paths, self._irregular)

    def _reaching(self, nodes: Iterable[str], skipped: set[str]) -> set[str]:
        """These nodes, and all that depend on them."""
        found, waiting = set(), list(nodes)
        while waiting:
            if (node := waiting.pop()) not in found and node not in skipped:
                found.add(node)
                waiting += self._dependents[node]
        return found
