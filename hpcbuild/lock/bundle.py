"""Reads and writes bundles: tar archives of everything that an image downloads. docs/air-gap.md has the format."""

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
_INDEX_FILE, _LOCK_FILE = "bundle.json", "image.lock"
_CORRUPT_HINT = "Copy the bundle again, or create a new one with `hpcbuild fetch IMAGE --bundle FILE`."


@dataclass(frozen=True)
class BundledSource:
    asks: str  # the source's lock key
    tree: str  # its digest
    install_at: str = ""


@dataclass(frozen=True)
class BundledBase:
    file: str
    sha256: str


@dataclass(frozen=True)
class BundleIndex:
    image: str
    sources: Mapping[str, BundledSource]  # keyed by the same names as in the lock file
    bases: Mapping[str, BundledBase]  # also keyed as in the lock file
    schema: int = SCHEMA


def write_bundle(path: Path, index: BundleIndex, lock: Lock, cache: Cache, bases_directory: Path) -> None:
    """Write a bundle. `bases_directory` contains the base image files that the index lists."""
    with atomic_write(path) as temporary_file, tarfile.open(temporary_file, "w") as tar:
        for name, text in (
            (_INDEX_FILE, json.dumps(asdict(index), indent=2, sort_keys=True)),
            (_LOCK_FILE, lock.text()),
        ):
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
        for file in sorted({base.file for base in index.bases.values()}):
            tar.add(bases_directory / file, f"bases/{file}", filter=_without_owner)
        for digest in sorted({source.tree for source in index.sources.values()}):
            tar.inodes.clear()  # prevent hard links between trees
            tar.add(cache.root / "trees" / digest / "source", f"trees/{digest}", filter=_without_owner)


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


@dataclass(frozen=True)
class Bundle:
    path: Path
    index: BundleIndex
    lock: Lock

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        if not path.is_file():
            raise ConfigError(
                f"the bundle {path} does not exist", "Create it with `hpcbuild fetch IMAGE --bundle FILE`."
            )
        with _open_tar(path) as tar:
            metadata = {
                member.name: _open_member(tar, member).read(MAX_FILE_BYTES) for member in islice(_members(tar), 2)
            }
            if (schema := json.loads(metadata[_INDEX_FILE])["schema"]) > SCHEMA:
                raise ConfigError(f"{path} was created by a newer hpcbuild (schema {schema})", "Upgrade hpcbuild.")
            lock = parse_lock(
                Document(f"the lock file in {path}", path.parent, tomllib.loads(metadata[_LOCK_FILE].decode()))
            )
            return cls(path, TypeAdapter(BundleIndex).validate_json(metadata[_INDEX_FILE]), lock)

    def tree(self, digest: str, cache: Cache) -> Path:
        """Return a source's tree in the cache, unpacking and verifying it first if it is not there yet."""

        def unpack(directory: Path) -> None:
            prefix = f"trees/{digest}/"
            with _open_tar(self.path) as tar:
                for member in (member for member in _members(tar) if member.name.startswith(prefix)):
                    link = member.linkname.removeprefix(prefix) if member.islnk() else member.linkname
                    relative_member = member.replace(name=member.name.removeprefix(prefix), linkname=link, deep=False)
                    tar.extract(relative_member, directory, filter=_extraction_filter)

        tree = (digest.isalnum() and cache.tree(digest)) or cache.add(unpack)
        if tree.name != digest:
            cache.remove(tree)
            name = next((name for name, source in self.index.sources.items() if source.tree == digest), digest)
            raise self._checksum_error(f"source {name}")
        return tree

    def unpack_base(self, base: BundledBase, target: Path) -> None:
        with _open_tar(self.path) as tar, target.open("wb") as file:
            content = _open_member(tar, next(member for member in _members(tar) if member.name == f"bases/{base.file}"))
            shutil.copyfileobj(content, file)
        if sha256_of(target) != base.sha256:
            name = next((name for name, entry in self.index.bases.items() if entry == base), base.file)
            raise self._checksum_error(f"base image {name}")

    def _checksum_error(self, subject: str) -> ConfigError:
        return ConfigError(f"the bundle {self.path} is corrupt: {subject} does not match its checksum", _CORRUPT_HINT)


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    limit = ExtractionLimit()
    for member in tar:
        limit.add(member.size)
        yield member


def _extraction_filter(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """Allow a symbolic link to point anywhere, but never write through one."""
    # tarfile's filters resolve links with realpath, which fails on a long enough chain of links.
    paths = [Path(name) for name in (member.name, member.linkname if member.islnk() else "")]
    if any(Path(directory, part).is_symlink() for path in paths for part in (path, *path.parents)):
        raise tarfile.OutsideDestinationError(member, member.name)
    if not member.issym():
        tarfile.data_filter(member, directory)
    return tarfile.tar_filter(member, directory).replace(mode=member.mode & 0o777, deep=False)


def _open_member(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    return tar.extractfile(member) or io.BytesIO()


@contextmanager
def _open_tar(path: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(path) as tar:
            yield tar
    except (tarfile.TarError, EOFError, KeyError, ValueError, TypeError, StopIteration):
        raise ConfigError(f"{path} is corrupt, or is not a bundle", _CORRUPT_HINT) from None
