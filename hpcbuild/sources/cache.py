"""The cache. A source is a tree named by the hash of its content, and enters only when it is whole.

trees/DIGEST/source/...   what a source's stage would hold, so trees/DIGEST can stand in for that stage
trees/DIGEST/stamp        sizes and times, by which damage is noticed without reading every byte
requests/HASH             the digest that a request gave
partial/HASH              the bytes so far of an interrupted download
notes/HASH                what builds and proofs gave, as JSON; without one, the work is only done again
"""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcbuild.activity import activity
from hpcbuild.errors import HpcbuildError, MachineLacks
from hpcbuild.files import write_text


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def walk(folder: Path) -> list[Path]:
    """Everything under a folder, relative to it, in a fixed order. Links are not followed."""
    return sorted(
        Path(parent, name).relative_to(folder) for parent, dirs, files in os.walk(folder) for name in dirs + files
    )


def digest_of(folder: Path, entries: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for entry in entries:
        path = folder / entry
        if path.is_symlink():
            content = f"link {path.readlink()}"
        else:
            content = "folder" if path.is_dir() else f"{path.stat().st_mode & 0o100} {sha256_of(path)}"
        digest.update(os.fsencode(f"{entry}\0{content}\0"))
    return digest.hexdigest()


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def locate(cls) -> "Cache":
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cls(Path(os.environ.get("HPCBUILD_CACHE") or home / "hpcbuild").absolute())

    def folder(self, name: str) -> Path:
        try:
            (self.root / name).mkdir(parents=True, exist_ok=True)
            if not os.access(self.root / name, os.W_OK):
                raise OSError(errno.EROFS, "it is read-only")
        except OSError as error:
            hint = "Point HPCBUILD_CACHE at a folder that you can write to."
            raise MachineLacks(f"cannot use the cache {self.root}: {error.strerror}", hint) from None
        return self.root / name

    def tree(self, digest: str) -> Path | None:
        """The tree with this content, if it is here and undamaged."""
        tree = self.root / "trees" / digest
        if not (tree / "stamp").is_file() or (tree / "stamp").read_bytes() != _stamp(tree):
            self.remove(tree)
            return None
        with suppress(OSError):
            os.utime(tree)  # when it was last used, for pruning
        return tree

    def remove(self, tree: Path) -> None:
        shutil.rmtree(tree, ignore_errors=True)

    def partial(self, request: object) -> Path:
        return self.folder("partial") / _hash(request)

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Any number of runs may use the cache, but it is pruned only while none does."""
        return _locked(self.folder("trees"), fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)

    def turn_for(self, request: object) -> AbstractContextManager[None]:
        """Wait for any other thread or process that is working on an equal request."""
        (lock := self.folder("locks") / _hash(request)).touch()
        return _locked(lock, fcntl.LOCK_EX)

    def add(self, fill: Callable[[Path], None]) -> Path:
        """Have `fill` write into an empty folder. If it fails, nothing stays."""
        with tempfile.TemporaryDirectory(dir=self.folder("incoming")) as folder:
            draft = Path(folder, "tree")
            source = draft / "source"
            source.mkdir(parents=True)
            fill(source)
            digest = digest_of(source, walk(source))
            (draft / "stamp").write_bytes(_stamp(draft))
            tree = self.folder("trees") / digest
            try:
                draft.rename(tree)
            except OSError:  # it was there already, or another process got there first
                if not self.tree(digest):
                    draft.rename(tree)
            return tree

    def remember(self, request: object, fill: Callable[[Path], None], *, again: bool = False) -> Path:
        """The tree that an equal request gave before, or else a new one."""
        with self.turn_for(request):
            record = self.folder("requests") / _hash(request)
            digest = record.read_text(errors="replace") if record.is_file() and not again else ""
            if digest.isalnum() and (tree := self.tree(digest)):
                return tree
            return self.record(request, self.add(fill))

    def record(self, request: object, tree: Path) -> Path:
        write_text(self.folder("requests") / _hash(request), tree.name)
        return tree

    def note(self, request: object, value: object) -> None:
        with suppress(HpcbuildError):
            write_text(self.folder("notes") / _hash(request), json.dumps(value))

    def recall(self, request: object) -> Any:
        try:
            return json.loads((self.root / "notes" / _hash(request)).read_bytes())
        except (OSError, ValueError):
            return None


def _hash(request: object) -> str:
    return hashlib.sha256(repr(request).encode()).hexdigest()


@contextmanager
def _locked(path: Path, how: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        try:
            with activity("waiting for a lock on the cache, which another build or prune holds"):
                fcntl.flock(descriptor, how)
        except BlockingIOError:
            raise MachineLacks("another hpcbuild is using the cache", "Try again when it has ended.") from None
        except OSError:
            pass  # some cluster file systems have no locks; entries are still whole, and work may be done twice
        yield
    finally:
        os.close(descriptor)


def _stamp(tree: Path) -> bytes:
    stats = [(entry, (tree / "source" / entry).lstat()) for entry in walk(tree / "source")]
    return hashlib.sha256(repr([(str(e), s.st_size, s.st_mtime_ns) for e, s in stats]).encode()).digest()
