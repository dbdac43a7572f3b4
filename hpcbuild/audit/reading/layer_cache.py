"""Remembers what the audit has read from each layer, by the layer's diff ID."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import zstandard

from hpcbuild.audit.permissions import Permissions, shared_permissions
from hpcbuild.audit.reading.codec import codec_for
from hpcbuild.audit.reading.unpacking import is_unpacked_enough
from hpcbuild.audit.tree import File, Tree
from hpcbuild.sources.cache import Cache
from hpcbuild.util.errors import HpcbuildError
from hpcbuild.util.files import atomic_write

# Engines name a layer after its diff ID, its compressed digest or, before Docker 25, a hash of its chain ID.
_BLOB_NAME = re.compile(r"/(?:blobs/sha256/)?([0-9a-f]{64})(?:\.tar|/layer\.tar)?")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class LayerCache:
    """The records for one image. If one is missing or invalid, or cannot be written, its layer is read again."""

    def __init__(self, cache: Cache, diff_ids: Sequence[str]) -> None:
        self._cache, self._diff_ids = cache, diff_ids
        self._trees: dict[str, Tree] = {}

    def get(self, diff_id: str) -> Tree | None:
        if diff_id not in self._trees:
            with suppress(OSError, ValueError, TypeError, LookupError, zstandard.ZstdError):
                if is_unpacked_enough(tree := self._load(self._path(diff_id))):
                    self._trees[diff_id] = tree
        return self._trees.get(diff_id)

    def get_blob(self, path: str) -> Tree | None:
        """Return the layer that has this path in the archives that an engine exports."""
        if not (name := _BLOB_NAME.fullmatch(path)):
            return None
        diff_id = self._cache.read_record(("diff ID", name[1]))
        return self.get(diff_id if diff_id in self._diff_ids else f"sha256:{name[1]}")

    def add(self, diff_id: str, tree: Tree, blob_path: str = "") -> None:
        """Store a layer. `diff_id` must be computed from the bytes that were read, and not taken from the image."""
        self._trees[diff_id] = tree
        with suppress(OSError, HpcbuildError), self._cache.in_use():
            self._cache.directory("notes")
            self._store(self._path(diff_id), tree)
            if (name := _BLOB_NAME.fullmatch(blob_path)) and f"sha256:{name[1]}" != diff_id:
                self._cache.write_record(("diff ID", name[1]), diff_id)

    def _path(self, diff_id: str) -> Path:
        key = hashlib.sha256(repr((reader_version(), diff_id)).encode()).hexdigest()
        return self._cache.root / "notes" / f"layer-{key}"

    def _store(self, path: Path, tree: Tree) -> None:
        directories, files = tree.flatten()
        entries = [[names, *_encode_permissions(permissions)] for permissions, names in directories]
        body = zstandard.compress(json.dumps([entries, [*map(_encode_file, files)]]).encode())
        with atomic_write(path) as temporary:
            temporary.write_bytes(_checksum(path, body) + body)

    def _load(self, path: Path) -> Tree:
        record = path.read_bytes()
        checksum, body = record[:_CHECKSUM_BYTES], record[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, body):
            raise ValueError(f"{path} is corrupt")
        entries, records = json.loads(zstandard.decompress(body))
        with suppress(OSError):
            os.utime(path)  # record the last use, for pruning
        directories = [(_decode_permissions(permissions), names) for names, *permissions in entries]
        return Tree.unflatten(directories, [*map(_decode_file, records)])


def _encode_file(file: File) -> Any:
    """Write a plain file as numbers, because the general form is several times as slow."""
    if file.is_plain:
        return [file.size, file.mtime, *_encode_permissions(file.permissions)]
    return {"file": codec_for(File).encode(file)}


def _decode_file(record: Any) -> File:
    if isinstance(record, list):
        return File(size=record[0], mtime=record[1], permissions=_decode_permissions(record[2:]))
    file: File = codec_for(File).decode(record["file"])
    return file


def _encode_permissions(permissions: Permissions | None) -> list[int]:
    return [permissions.mode, permissions.uid, permissions.gid] if permissions else []


def _decode_permissions(numbers: list[int]) -> Permissions | None:
    return shared_permissions(*numbers) if numbers else None


def _checksum(path: Path, body: bytes) -> bytes:
    """Cover the name too, so that the record of another layer or reader is invalid under this name."""
    return hashlib.sha256(path.name.encode() + body).digest()


@cache
def reader_version(package: Path = Path(__file__).parents[2]) -> str:
    """Hash the modules that read and store a layer, and all that they import from hpcbuild."""
    sources, pending = {}, ["audit/reading/archives", "audit/reading/layer_cache"]
    while pending:
        if (module := pending.pop()) not in sources and (file := package / f"{module}.py").is_file():
            sources[module] = file.read_text(encoding="utf-8")
            for parent, names in re.findall(r"(?m)^ *from hpcbuild\.([\w.]+) import (.*)", sources[module]):
                imported = parent.replace(".", "/")
                pending += [imported, *(f"{imported}/{name}" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(repr((sys.version_info[:2], sorted(sources.items()))).encode()).hexdigest()
