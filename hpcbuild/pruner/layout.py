"""Packs the fatbins, and removes the freed pages from the file. No other address changes."""

from typing import Iterator, List, NamedTuple, Sequence, Set

from .elf import PT_INTERP, PT_LOAD, PT_PHDR, SEGMENT, Elf, Section, Segment, UnsupportedError
from .fatbins import ALIGNMENT, Fatbin

_MIN_PAGE_BYTES = 4096
_NOTHING_TO_CUT = "it has too little code for other GPUs to become smaller"


class Packed(NamedTuple):
    """The new content of a section."""

    section: Section  # as it was
    fatbins: List[Fatbin]

    @property
    def start(self) -> int:
        return self.fatbins[0].address

    @property
    def end(self) -> int:
        return self.fatbins[-1].address + self.fatbins[-1].size

    def offset_of(self, address: int) -> int:
        return self.section.offset + address - self.section.address


def pack(section: Section, fatbins: Sequence[Fatbin], fixed: Set[int]) -> Packed:
    """Move the fatbins together in their order, up to the first one with a fixed address, or else to the start."""
    first = next((index for index, fatbin in enumerate(fatbins) if fatbin.address in fixed), 0)
    address = fatbins[first].address - sum(fatbin.size for fatbin in fatbins[:first])
    moved = []
    for fatbin in fatbins:
        address = fatbin.address if fatbin.address in fixed else address
        moved.append(fatbin._replace(address=address))
        address += fatbin.size
    return Packed(section, moved)


class Layout:
    """The byte ranges to cut out of the file, and the program headers that map what remains.

    Each cut splits a segment in two. The longer program header table moves into freed space, so that no other header,
    such as that of the build ID, has to make room.
    """

    def __init__(self, elf: Elf, sections: Sequence[Packed]) -> None:
        self._elf = elf
        free = sorted((each for packed in sections for each in _free_ranges(packed)), key=lambda each: each.start)
        table_size = (len(elf.segments) + len(free)) * SEGMENT.size
        index = next((index for index, each in enumerate(free) if len(each) >= table_size + ALIGNMENT), None)
        if index is None:
            raise UnsupportedError(_NOTHING_TO_CUT)
        table = free[index].start + -free[index].start % ALIGNMENT
        free[index] = range(table + table_size, free[index].stop)
        # A segment's offset and address must stay congruent, for the largest page size that the file supports.
        step = max(_MIN_PAGE_BYTES, *(segment.alignment for segment in elf.segments if segment.kind == PT_LOAD))
        self.cuts = [each[: len(each) // step * step] for each in free if len(each) >= step]
        if not self.cuts:
            raise UnsupportedError(_NOTHING_TO_CUT)
        self.table_offset = self.shift(table)
        self.segments = self._segments(table)

    def shift(self, offset: int) -> int:
        """Convert an offset in the original file to one in the new file."""
        return offset - sum(len(cut) for cut in self.cuts if cut.stop <= offset)

    def _segments(self, table: int) -> List[Segment]:
        old = self._elf.segments
        loads = [segment for segment in old if segment.kind == PT_LOAD]
        others = [segment for segment in old if segment.kind != PT_LOAD]
        if any(s.offset < cut.stop and cut.start < s.offset + s.size for s in others for cut in self.cuts):
            raise UnsupportedError("its GPU code is part of a segment that cannot be split")
        address = next(s.address + table - s.offset for s in loads if s.offset <= table < s.offset + s.size)
        is_program = any(segment.kind == PT_INTERP for segment in old)
        # Linux before 5.18 assumes that a program's first segment also maps the table.
        if is_program and address - self.table_offset != loads[0].address - loads[0].offset:
            raise UnsupportedError("there is no place for a larger program header table")
        new = [piece for segment in old for piece in (self._split(segment) if segment.kind == PT_LOAD else [segment])]
        size = len(new) * SEGMENT.size
        return [
            Segment(PT_PHDR, segment.flags, self.table_offset, address, address, size, size, ALIGNMENT)
            if segment.kind == PT_PHDR
            else segment._replace(offset=self.shift(segment.offset))
            for segment in new
        ]

    def _split(self, segment: Segment) -> Iterator[Segment]:
        for cut in self.cuts:
            if segment.offset <= cut.start < segment.offset + segment.size:
                head, skipped = cut.start - segment.offset, cut.stop - segment.offset
                if head:
                    yield segment._replace(size=head, memory_size=head)
                segment = segment._replace(
                    offset=cut.stop,
                    address=segment.address + skipped,
                    physical_address=segment.physical_address + skipped,
                    size=segment.size - skipped,
                    memory_size=segment.memory_size - skipped,
                )
        if segment.memory_size:
            yield segment


def _free_ranges(packed: Packed) -> List[range]:
    start, end = packed.section.offset, packed.section.offset + packed.section.size
    return [range(start, packed.offset_of(packed.start)), range(packed.offset_of(packed.end), end)]
