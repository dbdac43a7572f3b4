"""The cache. A source is a tree named by the hash of its content, and enters only when it is whole.

trees/DIGEST/source/...   what a source's stage would hold, so trees/DIGEST can stand in for that stage
trees/DIGEST/stamp        the signatures of its files when they were last hashed
objects/NAME              a file of a path source, which each tree that has it links to
requests/HASH             the digest that a request gave
images/HASH/NAME          a temporary tag in the engine with that hash, for pruning
partial/HASH              the bytes so far of an interrupted download
notes/HASH                what builds and proofs gave, as JSON; without one, the work is only done again
"""

import errno
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from hpcbuild.sources.trees import contents_of, digest_of, scan, signature
from hpcbuild.util.activity import activity
from hpcbuild.util.errors import HpcbuildError, PrerequisiteError
from hpcbuild.util.files import write_text
from hpcbuild.util.temporary import temporary_directory

# Only these folders are the cache's own, wherever HPCBUILD_CACHE points. `hpcbuild cache` shows these.
PARTS = {
    "trees": "sources",
    "conda": "conda packages",
    "sif": "Apptainer's bases, and unproven images",
    "bases": "bases for other builders",
    "notes": "what was built and proven",
    "logs": "build logs",
    "partial": "interrupted downloads",
    "incoming": "left by killed runs",
}
_BOOKKEEPING = ("objects", "requests", "locks", "images")


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def locate(cls) -> "Cache":
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cls(Path(os.environ.get("HPCBUILD_CACHE") or home / "hpcbuild").absolute())

    def directory(self, name: str) -> Path:
        try:
            (self.root / name).mkdir(parents=True, exist_ok=True)
            if not os.access(self.root / name, os.W_OK):
                raise OSError(errno.EROFS, "it is read-only")
        except OSError as error:
            hint = "Point HPCBUILD_CACHE at a folder that you can write to."
            raise PrerequisiteError(f"cannot use the cache {self.root}: {error.strerror}", hint) from None
        return self.root / name

    def own_directories(self, source: Path) -> list[Path]:
        """What a source folder must leave out, if the cache lies inside it."""
        root = self.root.resolve()
        return [root / name for name in (*PARTS, *_BOOKKEEPING)] if root == source.resolve() else [root]

    def tree(self, digest: str) -> Path | None:
        """The tree with this content, if it is here and undamaged."""
        tree = self.root / "trees" / digest
        if not _is_intact(tree):
            self.remove(tree)
            return None
        with suppress(OSError):
            os.utime(tree)  # when it was last used, for pruning
        return tree

    def remove(self, tree: Path) -> None:
        shutil.rmtree(tree, ignore_errors=True)

    def partial(self, request: object) -> Path:
        return self.directory("partial") / _hash(request)

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Any number of runs may use the cache, but it is pruned only while none does."""
        return _locked(self.directory("trees"), fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)

    def lock(self, request: object) -> AbstractContextManager[None]:
        """Wait for any other thread or process that is working on an equal request."""
        (lock := self.directory("locks") / _hash(request)).touch()
        return _locked(lock, fcntl.LOCK_EX)

    def add(self, fill: Callable[[Path], str | None]) -> Path:
        """Have `fill` write into an empty folder, and return the digest if it knows it. If it fails, nothing stays."""
        with temporary_directory(self.directory("incoming"), "HPCBUILD_CACHE") as directory:
            draft = directory / "tree"
            source = draft / "source"
            source.mkdir(parents=True)
            digest = fill(source) or digest_of(contents_of(source))
            (draft / "stamp").write_bytes(_stamp(draft))
            tree = self.directory("trees") / digest
            try:
                draft.rename(tree)
            except OSError:  # it was there already, or another process got there first
                if not self.tree(digest):
                    draft.rename(tree)
            return tree

    def get_or_add(self, request: object, fill: Callable[[Path], None], is_current: Callable[[Path], bool]) -> Path:
        """The tree that an equal request gave before, if it is still current, or else a new one."""
        with self.lock(request):
            record = self.directory("requests") / _hash(request)
            digest = record.read_text(errors="replace") if record.is_file() else ""
            if digest.isalnum() and (tree := self.tree(digest)) and is_current(tree):
                return tree
            return self.record(request, self.add(fill))

    def record(self, request: object, tree: Path) -> Path:
        write_text(self.directory("requests") / _hash(request), tree.name)
        return tree

    def record_temporary_tag(self, engine: str, name: str) -> None:
        with suppress(HpcbuildError, OSError):
            (self.directory(f"images/{_hash(engine)}") / quote(name, safe="")).touch()

    def temporary_tags(self, engine: str) -> list[str]:
        return [unquote(record.name) for record in (self.root / "images" / _hash(engine)).glob("*")]

    def forget_temporary_tag(self, engine: str, name: str) -> None:
        (self.root / "images" / _hash(engine) / quote(name, safe="")).unlink(missing_ok=True)

    def write_record(self, request: object, value: object) -> None:
        with suppress(HpcbuildError):
            write_text(self.directory("notes") / _hash(request), json.dumps(value))

    def read_record(self, request: object) -> Any:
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
            raise PrerequisiteError("another hpcbuild is using the cache", "Try again when it has ended.") from None
        except OSError:
            pass  # some cluster file systems have no locks; entries are still whole, and work may be done twice
        yield
    finally:
        os.close(descriptor)


def _is_intact(tree: Path) -> bool:
    """A new hard link changes a file's signature too, so a tree with another stamp is hashed before it is given up."""
    try:
        stamp = _stamp(tree)
        if (tree / "stamp").read_bytes() == stamp:
            return True
        if digest_of(contents_of(tree / "source")) != tree.name:
            return False
    except OSError:
        return False
    with suppress(OSError):
        (tree / "stamp").write_bytes(stamp)
    return True


def _stamp(tree: Path) -> bytes:
    lines = "".join(f"{signature(status)} {path}\0" for path, status in scan(tree / "source").items())
    return hashlib.sha256(os.fsencode(lines)).digest()
