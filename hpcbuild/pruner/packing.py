"""Moves the fatbins of a section together."""

from typing import List, NamedTuple, Sequence, Set

from .elf import Section
from .fatbins import Fatbin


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

    @property
    def free_ranges(self) -> List[range]:
        """The bytes of the original file, before and after the fatbins, that are no longer used."""
        start, end = self.section.offset, self.section.offset + self.section.size
        return [range(start, self.offset_of(self.start)), range(self.offset_of(self.end), end)]

    def offset_of(self, address: int) -> int:
        return self.section.offset + address - self.section.address


def pack(section: Section, fatbins: Sequence[Fatbin], fixed: Set[int]) -> Packed:
    """Keep the order, and pack them around the first fatbin that has a fixed address, or else at the start."""
    first = next((index for index, fatbin in enumerate(fatbins) if fatbin.address in fixed), 0)
    address = fatbins[first].address - sum(fatbin.size for fatbin in fatbins[:first])
    moved = []
    for fatbin in fatbins:
        address = fatbin.address if fatbin.address in fixed else address
        moved.append(fatbin._replace(address=address))
        address += fatbin.size
    return Packed(section, moved)
