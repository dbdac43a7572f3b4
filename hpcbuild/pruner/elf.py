"""Reads the headers of a 64-bit little-endian ELF file, and byte ranges of any size in chunks."""

import hashlib
import os
from struct import Struct
from typing import Any, BinaryIO, Dict, Iterator, List, NamedTuple, Tuple

MAGIC = b"\x7fELF\2\1"
HEADER, SEGMENT, SECTION = Struct("<16sHHIQQQIHHHHHH"), Struct("<IIQQQQQQ"), Struct("<IIQQQQIIQQ")
PT_LOAD, PT_PHDR = 1, 6
SHT_PROGBITS, SHT_RELA, SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 1, 4, 6, 7, 8, 11
SHF_ALLOC = 2

_CHUNK_BYTES = 1 << 20
_MAX_NAMES_BYTES = 16 << 20
_MAX_ADDRESS = 1 << 63
_CORRUPT = "it is truncated or corrupt"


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
    def loaded_sections(self) -> List[Section]:
        return [s for s in self.sections if s.flags & SHF_ALLOC and s.kind != SHT_NOBITS and s.size]

    def require_consistent(self) -> None:
        """The pruner plans with the section headers, but the loader reads the program headers. They must agree."""
        for section in self.loaded_sections:
            if self.address_of(section.offset, section.size) != section.address:
                raise UnsupportedError(f"{self.name_of(section)} is not mapped at its address")
        ends = [section.offset + section.size for section in self.sections if section.kind != SHT_NOBITS]
        end = max(self.section_table.stop, *ends, *(segment.offset + segment.size for segment in self.segments))
        fits = (s.size <= s.memory_size < _MAX_ADDRESS - max(s.address, s.physical_address) for s in self.segments)
        if end > self.size or not all(fits):
            raise UnsupportedError(_CORRUPT)
        # A self-extracting or signed file is read from its end.
        if any(chunk.strip(b"\0") for chunk in self.chunks(end, self.size - end)):
            raise UnsupportedError("it has data after the end of its ELF content")

    def name_of(self, section: Section) -> str:
        return self.names[section.name : section.name + 64].partition(b"\0")[0].decode(errors="replace")

    def address_of(self, offset: int, size: int = 1) -> int:
        """Return the address at which the loader maps a part of the file."""
        for segment in self.segments:
            if segment.kind == PT_LOAD and segment.offset <= offset <= segment.offset + segment.size - size:
                return segment.address + offset - segment.offset
        raise UnsupportedError(f"no segment maps byte {offset}")

    def read(self, offset: int, size: int) -> bytes:
        if not 0 <= offset <= offset + size <= self.size:
            raise UnsupportedError(_CORRUPT)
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
