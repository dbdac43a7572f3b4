"""Simulates the library search of glibc's dynamic loader (ld.so) on a file tree, without running anything."""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate, chain
from struct import Struct

from hpcbuild.audit.artifact import Artifact, ImageConfig
from hpcbuild.audit.formats.elf import Elf

_PRELOAD_FILE = "/etc/ld.so.preload"
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER, _CACHE_ENTRY = Struct("<20xI24x"), Struct("<4xII12x")
_LEADING_ORIGIN = re.compile(r"(^|:)\$(ORIGIN|\{ORIGIN\})(?=[/:]|$)")


@dataclass(frozen=True)
class Library:
    path: str  # the path at which it was found, which determines its $ORIGIN
    real_path: str
    elf: Elf | None  # None if the file is not a valid ELF file

    @property
    def has_symlinked_origin(self) -> bool:
        """Whether the library uses $ORIGIN and was found through a symlink from another directory."""
        is_other_directory = posixpath.dirname(self.path) != posixpath.dirname(self.real_path)
        return bool(is_other_directory and self.elf and "ORIGIN" in _origin_entries(self.elf))


@dataclass(frozen=True)
class UnresolvedDependency:
    """A DT_NEEDED entry of `requester` that the loader cannot satisfy."""

    requester: str
    name: str
    found: str | None = None  # the file that the name resolved to, if any
    versions: frozenset[str] = frozenset()  # the symbol versions that are missing from that file


@dataclass
class LinkMap:
    """The libraries that are loaded into a process together with an executable or library."""

    libraries: dict[str, Library] = field(default_factory=dict)  # keyed by requested name and by soname
    unresolved: list[UnresolvedDependency] = field(default_factory=list)


@dataclass(frozen=True)
class SearchDirectory:
    path: str
    setting: str  # the variable or file that adds it to the search path
    is_inherited: bool  # whether the base image has the same setting


def check_dependency(requester: Library, name: str, library: Library | None) -> UnresolvedDependency | None:
    """Return what is unresolved when `name` resolves to `library`, or None if the dependency is satisfied."""
    if not requester.elf or not library or not library.elf:
        return UnresolvedDependency(requester.real_path, name, library.real_path if library else None)
    missing = requester.elf.versions_needed.get(name, frozenset()) - library.elf.versions_defined
    # If a library defines no symbol versions at all, the loader only prints a warning.
    return (
        UnresolvedDependency(requester.real_path, name, library.real_path, missing)
        if missing and library.elf.versions_defined
        else None
    )


def _origin_entries(elf: Elf) -> str:
    """Join the dynamic entries in which the loader expands $ORIGIN."""
    return ":".join((elf.rpath or "", elf.runpath or "", *elf.needed))


class Loader:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact, self._tree, self._config = artifact, artifact.tree, artifact.config or ImageConfig()
        multiarch = f"lib/{artifact.machine}-linux-gnu"
        is_debian = any(self._tree.resolve(f"{top}/{multiarch}") for top in ("", "/usr"))
        self._lib_token = multiarch if is_debian else "lib64"
        self._defaults = [f"/{self._lib_token}", f"/usr/{self._lib_token}", "/lib", "/usr/lib"]
        if self._tree.resolve(f"/lib/ld-musl-{artifact.machine}.so.1"):
            self._defaults.append("/usr/local/lib")
        self._ld_library_path = self._expand_search_path(
            self._config.env.get("LD_LIBRARY_PATH", "").replace(";", ":"), ""
        )
        self._ld_so_conf = list(self._read_ld_so_conf("/etc/ld.so.conf", set()))
        self._cache = self._read_ld_so_cache()
        self._candidates: dict[str, Library | None] = {}
        # Normalizing a directory's path could change the meaning of an entry such as ${ORIGIN}64.
        texts = (_LEADING_ORIGIN.sub("", _origin_entries(elf)) for elf in artifact.binaries.values())
        self._can_normalize = not any("ORIGIN" in text for text in texts)
        settings = {
            "$LD_PRELOAD": self._config.env.get("LD_PRELOAD", ""),
            _PRELOAD_FILE: " ".join(line.partition("#")[0] for line in self._tree.lines(_PRELOAD_FILE)),
        }
        self.preload_entries = {setting: re.findall(r"[^:\s]+", text) for setting, text in settings.items()}
        self.preloaded = [name for names in self.preload_entries.values() for name in names if self.find(name)]

    @property
    def directories(self) -> list[SearchDirectory]:
        """The directories that every process searches, in order.

        This includes all of ld.so.conf, because the NVIDIA Container Toolkit runs ldconfig when a container starts.
        """
        in_base = self._artifact.base_library_path
        return [
            *(SearchDirectory(path, "LD_LIBRARY_PATH", path in in_base) for path in self._ld_library_path),
            *self._ld_so_conf,
            *(SearchDirectory(path, "the default search path", True) for path in self._defaults),
        ]

    def find(self, name: str, requester: Library | None = None, rpaths: Sequence[str] = ()) -> Library | None:
        """Search for a library. `rpaths` are the RPATH directories of `requester` and of the objects that loaded it."""
        elf, origin = (requester.elf, posixpath.dirname(requester.path)) if requester and requester.elf else (Elf(), "")
        paths: Iterable[str]
        if "/" in name:
            paths = self._expand_search_path(name, origin)
        else:
            directories = chain(
                rpaths if elf.runpath is None else (),
                self._ld_library_path,
                self._expand_search_path(elf.runpath, origin),
            )
            paths = (f"{directory}/{name}" for directory in directories)
            if not elf.nodeflib:
                paths = chain(paths, self._cache_lookup(name), (f"{directory}/{name}" for directory in self._defaults))
        return next(filter(None, map(self._candidate, paths)), None)

    def load(self, path: str) -> LinkMap:
        """Resolve all dependencies of a binary breadth-first, as ld.so does."""
        elf = self._artifact.binaries[path]
        root, link_map = Library(path, path, elf), LinkMap()
        link_map.libraries[elf.soname or path] = root
        if elf.is_executable and elf.interpreter:
            if interpreter := self._candidate(elf.interpreter):
                link_map.libraries[posixpath.basename(elf.interpreter)] = interpreter
            else:
                link_map.unresolved.append(UnresolvedDependency(path, elf.interpreter))
        seen = {library.real_path for library in link_map.libraries.values()}
        pending: deque[tuple[Library, list[str]]] = deque([(root, [])])
        while pending:
            requester, rpaths = pending.popleft()
            if not requester.elf:
                continue
            rpaths = [*dict.fromkeys(self.rpaths(requester) + rpaths)]
            for name in (*(self.preloaded if requester is root else ()), *requester.elf.needed):
                library = link_map.libraries.get(name) or self.find(name, requester, rpaths)
                if dependency := check_dependency(requester, name, library):
                    link_map.unresolved.append(dependency)
                if not library or not library.elf:
                    continue
                if library.real_path not in seen:
                    seen.add(library.real_path)
                    pending.append((library, rpaths))
                link_map.libraries.setdefault(name, library)
                link_map.libraries.setdefault(library.elf.soname or name, library)
        return link_map

    def rpaths(self, library: Library) -> list[str]:
        return self._expand_search_path(library.elf.rpath if library.elf else None, posixpath.dirname(library.path))

    def libraries_in(self, directory: str) -> Iterator[tuple[str, Library]]:
        """Yield the name and library of each file that a search of this directory could find."""
        for name in self._tree.names(directory):
            if library := self._candidate(posixpath.join(directory, name)):
                yield name, library

    def needs_ldconfig(self, name: str) -> bool:
        """Return whether the library is in a directory of ld.so.conf, so that ldconfig would add it to the cache."""
        return any(self._candidate(f"{directory.path}/{name}") for directory in self._ld_so_conf)

    def _candidate(self, path: str) -> Library | None:
        if path not in self._candidates:
            found = self._tree.file(path)
            is_other_machine = found and found[1].elf and found[1].elf.machine != self._artifact.machine
            library = (
                Library(self._normalized(path), found[0], found[1].elf) if found and not is_other_machine else None
            )
            self._candidates[path] = library
        return self._candidates[path]

    def _normalized(self, path: str) -> str:
        """Remove `..` from a path that has no symlinks, so that $ORIGIN/../lib does not grow with each library."""
        if not self._can_normalize or not path.startswith("/") or (normalized := posixpath.normpath(path)) == path:
            return path
        directories = accumulate(f"{part}/" for part in path.split("/")[:-1])
        return path if any(self._tree.file(directory[:-1], follow=False) for directory in directories) else normalized

    def _expand_search_path(self, search_path: str | None, origin: str) -> list[str]:
        values = {"ORIGIN": origin, "LIB": self._lib_token, "PLATFORM": self._artifact.machine}
        return [
            posixpath.join(
                self._config.workdir,
                re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda match: values.get(match[1] or match[2], match[0]), entry),
            )
            for entry in (search_path.split(":") if search_path else ())
        ]

    def _cache_lookup(self, name: str) -> list[str]:
        """Look up a name in ld.so.cache. If there is no cache, assume that ldconfig will build it from ld.so.conf."""
        if self._cache is None:
            return [f"{directory.path}/{name}" for directory in self._ld_so_conf]
        return self._cache.get(name, [])

    def _read_ld_so_conf(self, path: str, seen: set[str]) -> Iterator[SearchDirectory]:
        found = self._tree.file(path)
        if not found or found[0] in seen or len(seen) > 500:
            return
        seen.add(found[0])
        for line in self._tree.lines(path):
            fields = line.partition("#")[0].split()
            if fields[:1] == ["include"]:
                for pattern in fields[1:]:
                    directory, names = posixpath.split(posixpath.join(posixpath.dirname(path), pattern))
                    for name in self._tree.names(directory):
                        if fnmatchcase(name, names):
                            yield from self._read_ld_so_conf(f"{directory}/{name}", seen)
            elif fields and fields[0].startswith("/"):
                yield SearchDirectory(line.partition("#")[0].strip(), path, self._artifact.is_inherited(path))

    def _read_ld_so_cache(self) -> dict[str, list[str]] | None:
        # Older versions of glibc write a table in the legacy format before this one.
        _, magic, rest = (self._tree.content("/etc/ld.so.cache") or b"").partition(_CACHE_MAGIC)
        data = magic + rest
        if len(data) < _CACHE_HEADER.size:
            return None
        count = min(_CACHE_HEADER.unpack_from(data)[0], (len(data) - _CACHE_HEADER.size) // _CACHE_ENTRY.size)
        cache: dict[str, list[str]] = {}
        for offsets in _CACHE_ENTRY.iter_unpack(data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]):
            name, path = (
                data[offset : offset + 4096].partition(b"\0")[0].decode(errors="surrogateescape") for offset in offsets
            )
            cache.setdefault(name, []).append(path)
        return cache
