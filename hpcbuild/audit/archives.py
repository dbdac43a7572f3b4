"""Reads tar archives in one pass, so that they can come from a pipe."""

import bz2
import gzip
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import zstandard

from hpcbuild.audit.bounded_reader import CorruptError
from hpcbuild.audit.examine import examine, link
from hpcbuild.audit.tree import PLAIN, Tree, absolute
from hpcbuild.util.limits import ExtractionLimit

_CHUNK = 1 << 20
_LARGEST_HEADER = 16 << 20


class NotAnArchive(CorruptError):
    pass


class Onward:
    """A stream that can look ahead and skip forward, which is all that tarfile asks of it here."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._ahead, self._position = stream, b"", 0

    def peek(self, size: int) -> bytes:
        while len(self._ahead) < size and (more := self._stream.read(size - len(self._ahead))):
            self._ahead += more
        return self._ahead[:size]

    def read(self, size: int = _CHUNK) -> bytes:
        if not 0 <= size <= _LARGEST_HEADER + _CHUNK:
            raise CorruptError(f"an entry claims a header of {size} bytes")
        data = self.peek(size)
        self._ahead = self._ahead[size:]
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise CorruptError("an entry points backwards")
        while self._position < position and self.read(min(_CHUNK, position - self._position)):
            pass


def decompressed(stream: IO[bytes]) -> Onward:
    onward = Onward(stream)
    magic, packed = onward.peek(6), cast(IO[bytes], onward)
    if magic.startswith(b"\x1f\x8b"):
        return Onward(cast(IO[bytes], gzip.GzipFile(fileobj=packed, mode="rb")))
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return Onward(zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True, closefd=False))
    if magic == b"\xfd7zXZ\0":
        return Onward(lzma.LZMAFile(packed))
    return Onward(bz2.BZ2File(packed)) if magic.startswith(b"BZh") else onward


@contextmanager
def as_damage() -> Iterator[None]:
    """Each reader has errors of its own. An OSError with a number is the machine's, and not the file's."""
    try:
        yield
    except (tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError, EOFError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise CorruptError(f"it is cut short or corrupt ({error})") from None


def members(stream: Onward) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each entry, with a regular file's content."""
    first = stream.peek(tarfile.BLOCKSIZE)
    if first[257:262] != b"ustar" and (first.strip(b"\0") or len(first) < tarfile.BLOCKSIZE):
        raise NotAnArchive("it is not a tar archive")
    unpacking = ExtractionLimit()
    with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as archive:
        while member := archive.next():
            unpacking.add(member.size)
            archive.members.clear()  # type: ignore[attr-defined]  # or it would keep every entry
            yield member, archive.extractfile(member) if member.isfile() else None
        # tarfile takes a corrupt or partial header for the end.
        if stream.tell() % tarfile.BLOCKSIZE:
            raise CorruptError("it is cut short")
    end = stream.tell()
    while rest := stream.read():
        if rest.strip(b"\0") or stream.tell() > end + _LARGEST_HEADER:
            raise CorruptError("an entry has a corrupt header")


def add_member(tree: Tree, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
    path = absolute(member.name)
    if content:
        tree.add(path, examine(path, content, member.size, int(member.mtime)))
    elif member.issym():
        tree.add(path, link(member.linkname, int(member.mtime)))
    elif member.islnk():
        first = tree.file(absolute(member.linkname), follow=False)
        tree.add(path, first[1] if first else link(absolute(member.linkname)))
    else:
        tree.add(path, None if member.isdir() else PLAIN)
