"""Decides which pages to cut out of the file, and computes the headers that describe what remains.

Each cut splits a segment in two, so that the addresses after it stay the same. The program header table therefore
grows, and the notes and tables that follow it move into freed space. Moving the table itself would be simpler, but
`strip` corrupts such a file.
"""

from typing import Iterator, List, Sequence, Tuple, TypeVar

from .elf import PT_LOAD, PT_PHDR, SEGMENT, SHT_NOBITS, SHT_NOTE, Elf, Section, Segment, UnsupportedError
from .fatbins import ALIGNMENT
from .packing import Packed
from .references import table_pointers

_MIN_PAGE_BYTES = 4096
_TABLE_ALIGNMENT = 64
_Header = TypeVar("_Header", Section, Segment)


class Layout:
    """All offsets are those of the original file, until `shift` converts them."""

    def __init__(self, elf: Elf, packed: Sequence[Packed]) -> None:
        self._elf, self._packed = elf, packed
        free = sorted((each for section in packed for each in section.free_ranges), key=lambda each: each.start)
        # A segment's offset and address must stay congruent, for the largest page size that the file supports.
        step = max(_MIN_PAGE_BYTES, *(segment.alignment for segment in elf.segments if segment.kind == PT_LOAD))
        free = [each for each in free if len(each) >= step]
        self.displaced = _displaced_range(elf, len(free)) if free else range(0)
        room = len(self.displaced) + _TABLE_ALIGNMENT
        index = next((index for index, each in enumerate(free) if len(each) >= room), None)
        if index is not None:
            self.destination = free[index].start + (self.displaced.start - free[index].start) % _TABLE_ALIGNMENT
            free[index] = free[index][room:]
        self._cuts = [each[: len(each) // step * step] for each in free if len(each) >= step]
        if index is None or not self._cuts:
            raise UnsupportedError("it has too little code for other GPUs to become smaller")

    def shift(self, offset: int) -> int:
        return offset - sum(len(cut) for cut in self._cuts if cut.stop <= offset)

    def sections(self) -> List[Section]:
        return [self._placed(self._shrunk(section)) for section in self._elf.sections]

    def segments(self) -> List[Segment]:
        pieces = [piece for segment in self._elf.segments for piece in self._split(segment)]
        size = len(pieces) * SEGMENT.size
        return [self._placed_segment(piece, size) for piece in pieces]

    def table_pointers(self) -> Iterator[Tuple[int, int]]:
        """Yield the offset and the new value of each entry of the dynamic section that locates a table."""
        addresses = {old.address: new.address for old, new in zip(self._elf.sections, self.sections()) if old.size}
        return ((offset, addresses.get(address, address)) for offset, address in table_pointers(self._elf))

    def _placed_segment(self, segment: Segment, table_size: int) -> Segment:
        if segment.kind == PT_LOAD:
            return segment._replace(offset=self.shift(segment.offset))
        if segment.kind == PT_PHDR:
            return segment._replace(size=table_size, memory_size=table_size)
        placed = self._placed(segment)
        return placed._replace(physical_address=placed.address)

    def _placed(self, header: _Header) -> _Header:
        if header.offset not in self.displaced:
            return header._replace(offset=self.shift(header.offset))
        offset = self.destination + header.offset - self.displaced.start
        return header._replace(offset=self.shift(offset), address=self._elf.address_of(offset))

    def _shrunk(self, section: Section) -> Section:
        for packed in self._packed:
            if packed.section == section:
                start, size = packed.start, packed.end - packed.start
                return section._replace(address=start, offset=packed.offset_of(start), size=size, alignment=ALIGNMENT)
        return section

    def _split(self, segment: Segment) -> Iterator[Segment]:
        cuts = [cut for cut in self._cuts if segment.offset < cut.stop and cut.start < segment.offset + segment.size]
        if cuts and segment.kind != PT_LOAD:
            raise UnsupportedError("its GPU code is part of a segment that cannot be split")
        for cut in cuts:
            head, skipped = cut.start - segment.offset, cut.stop - segment.offset
            if head > 0:
                yield segment._replace(size=head, memory_size=head)
            segment = segment._replace(
                offset=cut.stop,
                address=segment.address + skipped,
                physical_address=segment.physical_address + skipped,
                size=segment.size - skipped,
                memory_size=segment.memory_size - skipped,
            )
        if segment.memory_size or not cuts:
            yield segment


def _displaced_range(elf: Elf, new_segments: int) -> range:
    """Return the bytes that must move, in whole sections and segments, to make room for more program headers."""
    start = elf.header.segments_offset + len(elf.segments) * SEGMENT.size
    end = start + new_segments * SEGMENT.size
    sections = [section for section in elf.sections if section.size and section.kind != SHT_NOBITS]
    segments = [segment for segment in elf.segments if segment.size and segment.kind != PT_LOAD]
    for offset, size in sorted([(s.offset, s.size) for s in sections] + [(s.offset, s.size) for s in segments]):
        if start <= offset < end:
            end = max(end, offset + size)
    tables = {address for _, address in table_pointers(elf)}
    for section in sections:
        is_movable = section.kind == SHT_NOTE or section.address in tables or elf.name_of(section) == ".interp"
        if start <= section.offset < end and not is_movable:
            raise UnsupportedError(f"{elf.name_of(section)} leaves no room for more program headers")
    elf.address_of(start - 1, end - start + 1)  # raises an error unless the table's segment has the room
    return range(start, end)
