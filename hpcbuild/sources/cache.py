"""The cache. A source is a tree named by the hash of its content, and enters only when it is whole.

trees/DIGEST/source/...   what a source's stage would hold, so trees/DIGEST can stand in for that stage
trees/DIGEST/stamp        sizes and times, by which damage is noticed without reading every byte
requests/HASH             the digest that a request gave
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from hpcbuild.errors import MachineLacks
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
        except OSError as error:
            hint = "Point HPCBUILD_CACHE at a folder that you can write to."
            raise MachineLacks(f"cannot use the cache {self.root}: {error.strerror}", hint) from None
        return self.root / name

    def tree(self, digest: str) -> Path | None:
        """The tree with this content, if it is here and undamaged."""
        tree = self.root / "trees" / digest
        if not (tree / "stamp").is_file() or (tree / "stamp").read_bytes() != _stamp(tree):
            shutil.rmtree(tree, ignore_errors=True)
            return None
        return tree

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

    def remember(self, request: object, fill: Callable[[Path], None]) -> Path:
        """The tree that an equal request gave before, or else a new one."""
        record = self.folder("requests") / hashlib.sha256(repr(request).encode()).hexdigest()
        digest = record.read_text(errors="replace") if record.is_file() else ""
        if digest.isalnum() and (tree := self.tree(digest)):
            return tree
        tree = self.add(fill)
        write_text(record, tree.name)
        return tree


def _stamp(tree: Path) -> bytes:
    stats = [(entry, (tree / "source" / entry).lstat()) for entry in walk(tree / "source")]
    return hashlib.sha256(repr([(str(e), s.st_size, s.st_mtime_ns) for e, s in stats]).encode()).digest()
