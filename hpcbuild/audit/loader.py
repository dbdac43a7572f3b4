"""Finds libraries as glibc's loader would, in a tree that is only read."""

import posixpath
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import accumulate, chain
from struct import Struct

from hpcbuild.audit.elf import Elf
from hpcbuild.audit.subject import Config, Subject

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER, _CACHE_ENTRY = Struct("<20xI24x"), Struct("<4xII12x")
_LEADING_ORIGIN = re.compile(r"(^|:)\$(ORIGIN|\{ORIGIN\})(?=[/:]|$)")


@dataclass(frozen=True)
class Library:
    path: str  # as it was found, which decides its $ORIGIN
    real: str
    elf: Elf | None  # None for a file that the loader would choke on

    @property
    def has_other_origin(self) -> bool:
        """Whether it uses $ORIGIN, and was found in another folder than its real one."""
        is_elsewhere = posixpath.dirname(self.path) != posixpath.dirname(self.real)
        return bool(is_elsewhere and self.elf and "ORIGIN" in _search_text(self.elf))


@dataclass(frozen=True)
class Gap:
    """A library that `needer` does not get; or with `found`, symbol versions that it does not get from it."""

    needer: str
    name: str
    found: str | None = None
    versions: frozenset[str] = frozenset()


@dataclass
class Load:
    """What comes into one process with a program or library."""

    libraries: dict[str, Library] = field(default_factory=dict)  # by each name that they answer to
    gaps: list[Gap] = field(default_factory=list)


@dataclass(frozen=True)
class SearchedDirectory:
    path: str
    setting: str  # what puts it on the path
    is_inherited: bool


def gap_of(needer: Library, name: str, library: Library | None) -> Gap | None:
    """What the needer lacks if a name resolves to this library."""
    if not needer.elf or not library or not library.elf:
        return Gap(needer.real, name, library.real if library else None)
    lacking = needer.elf.versions_needed.get(name, frozenset()) - library.elf.versions_defined
    # Of a library that has no versions at all, the loader only complains.
    return Gap(needer.real, name, library.real, lacking) if lacking and library.elf.versions_defined else None


def _search_text(elf: Elf) -> str:
    """The entries in which the loader expands $ORIGIN."""
    return ":".join((elf.rpath or "", elf.runpath or "", *elf.needed))


class Loader:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._tree, self._config = subject, subject.tree, subject.config or Config()
        multiarch = f"lib/{subject.machine}-linux-gnu"
        is_debian = any(self._tree.resolve(f"{top}/{multiarch}") for top in ("", "/usr"))
        self._lib = multiarch if is_debian else "lib64"
        self._defaults = [f"/{self._lib}", f"/usr/{self._lib}", "/lib", "/usr/lib"]
        if self._tree.resolve(f"/lib/ld-musl-{subject.machine}.so.1"):
            self._defaults.append("/usr/local/lib")
        self._from_env = self._directories(self._config.env.get("LD_LIBRARY_PATH", "").replace(";", ":"), "")
        self._configured = list(self._read_conf("/etc/ld.so.conf", set()))
        self._cache = self._read_cache()
        self._candidates: dict[str, Library | None] = {}
        # An entry such as ${ORIGIN}64 depends on how the folder is spelled.
        texts = (_LEADING_ORIGIN.sub("", _search_text(elf)) for elf in subject.binaries.values())
        self._may_shorten = not any("ORIGIN" in text for text in texts)
        self.preloaded = [name for name in re.split("[: ]", self._config.env.get("LD_PRELOAD", "")) if self.find(name)]

    @property
    def directories(self) -> list[SearchedDirectory]:
        """Where every process looks, in order. The container toolkit runs ldconfig, so ld.so.conf counts in full."""
        in_base = self._subject.base_library_path
        return [
            *(SearchedDirectory(path, "LD_LIBRARY_PATH", path in in_base) for path in self._from_env),
            *self._configured,
            *(SearchedDirectory(path, "the loader's own list", True) for path in self._defaults),
        ]

    def find(self, name: str, needer: Library | None = None, rpaths: Sequence[str] = ()) -> Library | None:
        """`rpaths` are those of the needer, and of all that led to it."""
        elf, origin = (needer.elf, posixpath.dirname(needer.path)) if needer and needer.elf else (Elf(), "")
        paths: Iterable[str]
        if "/" in name:
            paths = self._directories(name, origin)
        else:
            directories = chain(
                rpaths if elf.runpath is None else (), self._from_env, self._directories(elf.runpath, origin)
            )
            paths = (f"{directory}/{name}" for directory in directories)
            if not elf.skips_default_directories:
                paths = chain(paths, self._cached(name), (f"{directory}/{name}" for directory in self._defaults))
        return next(filter(None, map(self._candidate, paths)), None)

    def load(self, path: str) -> Load:
        elf = self._subject.binaries[path]
        root, load = Library(path, path, elf), Load()
        load.libraries[elf.soname or path] = root
        if elf.is_program and elf.interpreter:
            if interpreter := self._candidate(elf.interpreter):
                load.libraries[posixpath.basename(elf.interpreter)] = interpreter
            else:
                load.gaps.append(Gap(path, elf.interpreter))
        seen = {library.real for library in load.libraries.values()}
        waiting: deque[tuple[Library, list[str]]] = deque([(root, [])])
        while waiting:
            needer, rpaths = waiting.popleft()
            if not needer.elf:
                continue
            rpaths = [*dict.fromkeys(self.rpaths(needer) + rpaths)]
            for name in (*(self.preloaded if needer is root else ()), *needer.elf.needed):
                library = load.libraries.get(name) or self.find(name, needer, rpaths)
                if gap := gap_of(needer, name, library):
                    load.gaps.append(gap)
                if not library or not library.elf:
                    continue
                if library.real not in seen:
                    seen.add(library.real)
                    waiting.append((library, rpaths))
                load.libraries.setdefault(name, library)
                load.libraries.setdefault(library.elf.soname or name, library)
        return load

    def rpaths(self, library: Library) -> list[str]:
        return self._directories(library.elf.rpath if library.elf else None, posixpath.dirname(library.path))

    def libraries_in(self, directory: str) -> Iterator[tuple[str, Library]]:
        """Each name that a search of this folder would find."""
        for name in self._tree.names(directory):
            if library := self._candidate(posixpath.join(directory, name)):
                yield name, library

    def awaits_ldconfig(self, name: str) -> bool:
        return any(self._candidate(f"{directory.path}/{name}") for directory in self._configured)

    def _candidate(self, path: str) -> Library | None:
        if path not in self._candidates:
            found = self._tree.file(path)
            is_foreign = found and found[1].elf and found[1].elf.machine != self._subject.machine
            library = Library(self._shortened(path), found[0], found[1].elf) if found and not is_foreign else None
            self._candidates[path] = library
        return self._candidates[path]

    def _shortened(self, path: str) -> str:
        """Without `..`, unless a link is on the way. $ORIGIN/../lib would otherwise grow with each library."""
        if not self._may_shorten or not path.startswith("/") or (short := posixpath.normpath(path)) == path:
            return path
        directories = accumulate(f"{part}/" for part in path.split("/")[:-1])
        return path if any(self._tree.file(directory[:-1], follow=False) for directory in directories) else short

    def _directories(self, search_path: str | None, origin: str) -> list[str]:
        values = {"ORIGIN": origin, "LIB": self._lib, "PLATFORM": self._subject.machine}
        return [
            posixpath.join(
                self._config.workdir,
                re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda match: values.get(match[1] or match[2], match[0]), entry),
            )
            for entry in (search_path.split(":") if search_path else ())
        ]

    def _cached(self, name: str) -> list[str]:
        """The loader knows ld.so.conf only through the cache. A tree with none gets the benefit of the doubt."""
        if self._cache is None:
            return [f"{directory.path}/{name}" for directory in self._configured]
        return self._cache.get(name, [])

    def _read_conf(self, path: str, seen: set[str]) -> Iterator[SearchedDirectory]:
        found = self._tree.file(path)
        if not found or found[0] in seen or len(seen) > 500:
            return
        seen.add(found[0])
        for line in self._tree.lines(path):
            words = line.partition("#")[0].split()
            if words[:1] == ["include"]:
                for pattern in words[1:]:
                    directory, names = posixpath.split(posixpath.join(posixpath.dirname(path), pattern))
                    for name in self._tree.names(directory):
                        if fnmatchcase(name, names):
                            yield from self._read_conf(f"{directory}/{name}", seen)
            elif words and words[0].startswith("/"):
                yield SearchedDirectory(line.partition("#")[0].strip(), path, self._subject.is_inherited(path))

    def _read_cache(self) -> dict[str, list[str]] | None:
        # Older glibc puts a table in an older format first.
        _, magic, rest = (self._tree.content("/etc/ld.so.cache") or b"").partition(_CACHE_MAGIC)
        data = magic + rest
        if len(data) < _CACHE_HEADER.size:
            return None
        count = min(_CACHE_HEADER.unpack_from(data)[0], (len(data) - _CACHE_HEADER.size) // _CACHE_ENTRY.size)
        cache: dict[str, list[str]] = {}
        for offsets in _CACHE_ENTRY.iter_unpack(data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]):
            name, path = (data[at : at + 4096].partition(b"\0")[0].decode(errors="surrogateescape") for at in offsets)
            cache.setdefault(name, []).append(path)
        return cache
