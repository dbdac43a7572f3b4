"""Bounds-checked reads, so that a corrupt offset or size cannot read outside a file or exhaust memory."""

from dataclasses import dataclass
from struct import Struct
from typing import IO, Any

_MAX_READ_BYTES = 64 << 20


class CorruptError(Exception):
    """A file is truncated or malformed. The message describes the defect."""


@dataclass(frozen=True, slots=True)
class BoundedReader:
    """A byte range of a file. `name` and the `description` arguments are used in error messages."""

    file: IO[bytes]
    size: int
    start: int = 0
    name: str = "the file"

    def slice(self, offset: int, size: int, name: str) -> "BoundedReader":
        self._check_bounds(offset, size, name)
        return BoundedReader(self.file, size, self.start + offset, name)

    def read(self, offset: int, size: int, description: str) -> bytes:
        self._check_bounds(offset, size, description)
        if size > _MAX_READ_BYTES:
            raise CorruptError(f"{description} is too large ({size} bytes)")
        self.file.seek(self.start + offset)
        data = self.file.read(size)
        if len(data) < size:
            raise CorruptError(f"{description} is truncated")
        return data

    def unpack(self, layout: Struct, offset: int, description: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, description))

    def string(self, offset: int) -> str:
        """Read the NUL-terminated string at `offset`."""
        for limit in (256, 1 << 16):
            text, terminator, _ = self.read(offset, max(1, min(limit, self.size - offset)), "a string").partition(b"\0")
            if terminator:
                return text.decode(errors="surrogateescape")
        raise CorruptError(f"a string in {self.name} is not terminated")

    def _check_bounds(self, offset: int, size: int, description: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise CorruptError(f"{description} extends past the end of {self.name}")
