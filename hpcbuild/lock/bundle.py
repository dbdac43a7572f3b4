"""A bundle: all that one image is built from, as a plain tar archive. docs/air-gap.md has the format."""

import io
import json
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from backports import tarfile  # Python has extraction filters only from 3.11.4, and Debian 12 has 3.11.2
from pydantic import TypeAdapter

from hpcbuild.config.documents import Document
from hpcbuild.lock.lockfile import Lock, parse_lock
from hpcbuild.sources.cache import Cache
from hpcbuild.sources.trees import sha256_of
from hpcbuild.util.errors import ConfigError
from hpcbuild.util.files import atomic_write
from hpcbuild.util.limits import MAX_FILE_BYTES, ExtractionLimit

SCHEMA = 1
_INDEX, _LOCK = "bundle.json", "image.lock"
_AGAIN = "Copy it again, or make a new one with `hpcbuild fetch IMAGE --bundle FILE`."


@dataclass(frozen=True)
class BundledSource:
    asks: str
    tree: str  # its digest
    install_at: str = ""


@dataclass(frozen=True)
class BundledBase:
    file: str
    sha256: str


@dataclass(frozen=True)
class BundleIndex:
    image: str
    sources: Mapping[str, BundledSource]  # by their names in the lock
    bases: Mapping[str, BundledBase]  # likewise
    schema: int = SCHEMA


def write_bundle(path: Path, index: BundleIndex, lock: Lock, cache: Cache, bases: Path) -> None:
    """`bases` is a folder with the files that the index names."""
    with atomic_write(path) as draft, tarfile.open(draft, "w") as tar:
        for name, text in ((_INDEX, json.dumps(asdict(index), indent=2, sort_keys=True)), (_LOCK, lock.text())):
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
        for file in sorted({base.file for base in index.bases.values()}):
            tar.add(bases / file, f"bases/{file}", filter=_anonymous)
        for digest in sorted({source.tree for source in index.sources.values()}):
            tar.inodes.clear()  # no hard link may lead into another tree
            tar.add(cache.root / "trees" / digest / "source", f"trees/{digest}", filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


@dataclass(frozen=True)
class Bundle:
    path: Path
    index: BundleIndex
    lock: Lock

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        if not path.is_file():
            raise ConfigError(f"there is no bundle {path}", "Make one with `hpcbuild fetch IMAGE --bundle FILE`.")
        with _reading(path) as tar:
            texts = {member.name: _content(tar, member).read(MAX_FILE_BYTES) for member in islice(_members(tar), 2)}
            if (schema := json.loads(texts[_INDEX])["schema"]) > SCHEMA:
                raise ConfigError(f"{path} was made by a newer hpcbuild (schema {schema})", "Upgrade hpcbuild.")
            lock = parse_lock(Document(f"the lock in {path}", path.parent, tomllib.loads(texts[_LOCK].decode())))
            return cls(path, TypeAdapter(BundleIndex).validate_json(texts[_INDEX]), lock)

    def tree(self, digest: str, cache: Cache) -> Path:
        """One source, in the cache."""

        def unpack(directory: Path) -> None:
            top = f"trees/{digest}/"
            with _reading(self.path) as tar:
                for member in (member for member in _members(tar) if member.name.startswith(top)):
                    link = member.linkname.removeprefix(top) if member.islnk() else member.linkname
                    inner = member.replace(name=member.name.removeprefix(top), linkname=link, deep=False)
                    tar.extract(inner, directory, filter=_inside)

        tree = (digest.isalnum() and cache.tree(digest)) or cache.add(unpack)
        if tree.name != digest:
            cache.remove(tree)
            raise ConfigError(f"{self.path} is damaged: a source in it has other bytes than it was packed with", _AGAIN)
        return tree

    def unpack_base(self, base: BundledBase, target: Path) -> None:
        with _reading(self.path) as tar, target.open("wb") as file:
            content = _content(tar, next(member for member in _members(tar) if member.name == f"bases/{base.file}"))
            shutil.copyfileobj(content, file)
        if sha256_of(target) != base.sha256:
            raise ConfigError(f"{self.path} is damaged: its base has other bytes than it was packed with", _AGAIN)


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    unpacking = ExtractionLimit()
    for member in tar:
        unpacking.add(member.size)
        yield member


def _inside(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """A source may hold a symbolic link to anywhere, but nothing is written through one."""
    # The filters resolve links with realpath, which a long enough chain of them defeats.
    paths = [Path(name) for name in (member.name, member.linkname if member.islnk() else "")]
    if any(Path(directory, part).is_symlink() for path in paths for part in (path, *path.parents)):
        raise tarfile.OutsideDestinationError(member, member.name)
    if not member.issym():
        tarfile.data_filter(member, directory)
    return tarfile.tar_filter(member, directory).replace(mode=member.mode & 0o777, deep=False)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    return tar.extractfile(member) or io.BytesIO()


@contextmanager
def _reading(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as tar:
            yield tar
    except (tarfile.TarError, EOFError, KeyError, ValueError, TypeError, StopIteration):
        raise ConfigError(f"{path} is not a bundle, or is damaged", _AGAIN) from None
