"""Reads the headers of a 64-bit little-endian ELF file, and byte ranges of any size in chunks."""

import hashlib
import os
from struct import Struct
from typing import Any, BinaryIO, Dict, Iterator, NamedTuple, Tuple

MAGIC = b"\x7fELF\2\1"
HEADER, SEGMENT, SECTION = Struct("<16sHHIQQQIHHHHHH"), Struct("<IIQQQQQQ"), Struct("<IIQQQQIIQQ")
PT_LOAD, PT_INTERP, PT_PHDR = 1, 3, 6
SHT_PROGBITS, SHT_RELA, SHT_NOBITS, SHT_DYNSYM = 1, 4, 8, 11
SHF_ALLOC = 2

_CHUNK_BYTES = 1 << 20
_MAX_NAMES_BYTES = 16 << 20


class UnsupportedError(Exception):
    """The file cannot be pruned safely, and is left unchanged. The message says why."""


class Header(NamedTuple):
    ident: bytes
    kind: int
    machine: int
    version: int
    entry: int
    segments_offset: int
    sections_offset: int
    flags: int
    size: int
    segment_size: int
    segment_count: int
    section_size: int
    section_count: int
    names_index: int


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Elf:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, os.fstat(file.fileno()).st_size
        self.header = header = Header(*self.unpack(HEADER, 0))
        segments = self.records(SEGMENT, header.segments_offset, header.segment_count * SEGMENT.size)
        sections = self.records(SECTION, header.sections_offset, header.section_count * SECTION.size)
        self.segments, self.sections = [*map(Segment._make, segments)], [*map(Section._make, sections)]
        self.names = b""
        if header.names_index < len(self.sections):
            table = self.sections[header.names_index]
            self.names = self.read(table.offset, min(table.size, _MAX_NAMES_BYTES))
        self.by_name: Dict[str, Section] = {self.name_of(section): section for section in self.sections}

    @property
    def section_table(self) -> range:
        return range(self.header.sections_offset, self.header.sections_offset + len(self.sections) * SECTION.size)

    @property
    def has_trailing_data(self) -> bool:
        ends = [section.offset + section.size for section in self.sections if section.kind != SHT_NOBITS]
        end = max(self.section_table.stop, *ends, *(segment.offset + segment.size for segment in self.segments))
        return any(chunk.strip(b"\0") for chunk in self.chunks(end, self.size - end))

    def name_of(self, section: Section) -> str:
        return self.names[section.name : section.name + 64].partition(b"\0")[0].decode(errors="replace")

    def segment_at(self, address: int, size: int) -> Segment:
        for segment in self.segments:
            if segment.kind == PT_LOAD and segment.address <= address <= segment.address + segment.size - size:
                return segment
        raise UnsupportedError(f"no segment maps the address {address:#x}")

    def offset_of(self, address: int, size: int) -> int:
        """Return the part of the file that the loader maps to an address."""
        segment = self.segment_at(address, size)
        return segment.offset + address - segment.address

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size:
            raise UnsupportedError("it is truncated or corrupt")
        self._file.seek(offset)
        return self._file.read(size)

    def unpack(self, layout: Struct, offset: int) -> Tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size))

    def chunks(self, offset: int, size: int, chunk_size: int = _CHUNK_BYTES) -> Iterator[bytes]:
        for start in range(offset, offset + size, chunk_size):
            yield self.read(start, min(chunk_size, offset + size - start))

    def records(self, layout: Struct, offset: int, size: int) -> Iterator[Tuple[Any, ...]]:
        for chunk in self.chunks(offset, size - size % layout.size, layout.size << 14):
            yield from layout.iter_unpack(chunk)

    def sha256(self, offset: int, size: int) -> bytes:
        digest = hashlib.sha256()
        for chunk in self.chunks(offset, size):
            digest.update(chunk)
        return digest.digest()
