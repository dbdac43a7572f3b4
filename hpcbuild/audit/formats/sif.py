"""Finds the parts of a SIF file: its root file system, and the JSON documents that describe it."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError

SQUASHFS_MAGIC = b"hsqs"
_MAGIC_OFFSET, _MAGIC = 32, b"SIF_MAGIC"
_TABLE = Struct("<88xqq")  # the number of descriptors and the offset of their table
_DESCRIPTOR = Struct("<i?12xqq40x128sii376x")
_PARTITION, _JSON, _SQUASHFS, _PRIMARY = 0x4004, 0x4006, 1, 2


class _Descriptor(NamedTuple):
    kind: int
    is_used: bool
    offset: int
    size: int
    name: bytes
    file_system: int
    partition_type: int


def is_sif(head: bytes) -> bool:
    return head.startswith(_MAGIC, _MAGIC_OFFSET)


def is_squashfs_image(head: bytes) -> bool:
    return head.startswith(SQUASHFS_MAGIC) or is_sif(head)


def squashfs_offset(file: BoundedReader) -> int:
    """Return where the root file system starts in a SIF file or a plain squashfs file."""
    if file.read(0, len(SQUASHFS_MAGIC), "the header") == SQUASHFS_MAGIC:
        return 0
    for part in _descriptors(file):
        if (part.kind, part.file_system, part.partition_type) == (_PARTITION, _SQUASHFS, _PRIMARY):
            return file.slice(part.offset, part.size, "the root file system").start
    raise CorruptError("the SIF file has no unencrypted squashfs root partition")


def json_document(file: BoundedReader, name: str) -> bytes | None:
    for part in _descriptors(file):
        if (part.kind, part.name.rstrip(b"\0")) == (_JSON, name.encode()):
            return file.read(part.offset, part.size, name)
    return None


def _descriptors(file: BoundedReader) -> Iterator[_Descriptor]:
    count, start = file.unpack(_TABLE, 0, "the header")
    table = file.read(start, count * _DESCRIPTOR.size, "the SIF descriptor table")
    return (part for part in map(_Descriptor._make, _DESCRIPTOR.iter_unpack(table)) if part.is_used)
