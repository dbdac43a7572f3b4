"""Bounded reads, so that no number in a damaged file can lead outside it or exhaust memory."""

from dataclasses import dataclass
from struct import Struct
from typing import IO, Any

_LARGEST_READ = 64 << 20


class CorruptError(Exception):
    """The message says what is wrong with the file."""


@dataclass(frozen=True, slots=True)
class BoundedReader:
    file: IO[bytes]
    size: int
    start: int = 0
    name: str = "the file"

    def part(self, offset: int, size: int, name: str) -> "BoundedReader":
        self._require(offset, size, name)
        return BoundedReader(self.file, size, self.start + offset, name)

    def read(self, offset: int, size: int, what: str) -> bytes:
        self._require(offset, size, what)
        if size > _LARGEST_READ:
            raise CorruptError(f"{what} claims {size} bytes")
        self.file.seek(self.start + offset)
        data = self.file.read(size)
        if len(data) < size:
            raise CorruptError(f"{what} is cut short")
        return data

    def unpack(self, layout: Struct, offset: int, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, what))

    def string(self, offset: int) -> str:
        for limit in (256, 1 << 16):
            text, end, _ = self.read(offset, max(1, min(limit, self.size - offset)), "a name").partition(b"\0")
            if end:
                return text.decode(errors="surrogateescape")
        raise CorruptError(f"a name in {self.name} has no end")

    def _require(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise CorruptError(f"{what} runs past the end of {self.name}")
