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
from hpcbuild.audit.scan import scan_file, symlink
from hpcbuild.audit.tree import OTHER_FILE, Tree, normalize_path
from hpcbuild.util.limits import ExtractionLimit

_CHUNK_BYTES = 1 << 20
_MAX_HEADER_BYTES = 16 << 20


class NotAnArchiveError(CorruptError):
    pass


class ForwardReader:
    """A stream that can look ahead and skip forward, which is all that tarfile asks of it here."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._buffer, self._position = stream, b"", 0

    def peek(self, size: int) -> bytes:
        while len(self._buffer) < size and (chunk := self._stream.read(size - len(self._buffer))):
            self._buffer += chunk
        return self._buffer[:size]

    def read(self, size: int = _CHUNK_BYTES) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES + _CHUNK_BYTES:
            raise CorruptError(f"an entry claims a header of {size} bytes")
        data = self.peek(size)
        self._buffer = self._buffer[size:]
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise CorruptError("an entry points backwards")
        while self._position < position and self.read(min(_CHUNK_BYTES, position - self._position)):
            pass


def open_decompressed(stream: IO[bytes]) -> ForwardReader:
    reader = ForwardReader(stream)
    magic, compressed = reader.peek(6), cast(IO[bytes], reader)
    if magic.startswith(b"\x1f\x8b"):
        return ForwardReader(cast(IO[bytes], gzip.GzipFile(fileobj=compressed, mode="rb")))
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return ForwardReader(
            zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True, closefd=False)
        )
    if magic == b"\xfd7zXZ\0":
        return ForwardReader(lzma.LZMAFile(compressed))
    return ForwardReader(bz2.BZ2File(compressed)) if magic.startswith(b"BZh") else reader


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Each reader has errors of its own. An OSError with a number is the machine's, and not the file's."""
    try:
        yield
    except (tarfile.TarError, zlib.error, lzma.LZMAError, zstandard.ZstdError, EOFError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise CorruptError(f"it is cut short or corrupt ({error})") from None


def iter_members(stream: ForwardReader) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each entry, with a regular file's content."""
    first = stream.peek(tarfile.BLOCKSIZE)
    if first[257:262] != b"ustar" and (first.strip(b"\0") or len(first) < tarfile.BLOCKSIZE):
        raise NotAnArchiveError("it is not a tar archive")
    extraction_limit = ExtractionLimit()
    with tarfile.TarFile(fileobj=cast(IO[bytes], stream)) as archive:
        while member := archive.next():
            extraction_limit.add(member.size)
            archive.members.clear()  # type: ignore[attr-defined]  # or it would keep every entry
            yield member, archive.extractfile(member) if member.isfile() else None
        # tarfile takes a corrupt or partial header for the end.
        if stream.tell() % tarfile.BLOCKSIZE:
            raise CorruptError("it is cut short")
    end = stream.tell()
    while trailer := stream.read():
        if trailer.strip(b"\0") or stream.tell() > end + _MAX_HEADER_BYTES:
            raise CorruptError("an entry has a corrupt header")


def add_member(tree: Tree, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
    path = normalize_path(member.name)
    if content:
        tree.add(path, scan_file(path, content, member.size, int(member.mtime)))
    elif member.issym():
        tree.add(path, symlink(member.linkname, int(member.mtime)))
    elif member.islnk():
        first = tree.file(normalize_path(member.linkname), follow=False)
        tree.add(path, first[1] if first else symlink(normalize_path(member.linkname)))
    else:
        tree.add(path, None if member.isdir() else OTHER_FILE)
