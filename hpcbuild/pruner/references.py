"""Finds the places where a file stores the address of a fatbin, or of a table that the loader reads."""

from struct import Struct
from typing import Dict, Iterable, Iterator, List, NamedTuple, Set, Tuple

from .elf import SHF_ALLOC, SHT_DYNAMIC, SHT_DYNSYM, SHT_RELA, Elf, UnsupportedError
from .fatbins import LINKED, RELOCATABLE

WRAPPERS = ".nvFatBinSegment"

_RELATIVE_BY_MACHINE = {62: 8, 183: 1027}  # R_X86_64_RELATIVE and R_AARCH64_RELATIVE
_RELA, _SYMBOL, _DYNAMIC = Struct("<QI4xQ"), Struct("<6xHQ8x"), Struct("<QQ")
# DT_HASH, DT_STRTAB, DT_SYMTAB, DT_GNU_HASH, DT_VERSYM, DT_VERDEF and DT_VERNEED
_TABLE_TAGS = {4, 5, 6, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE}
_WRAPPER = Struct("<IIQ8x")  # __fatBinC_Wrapper_t in the toolkit's fatbinary_section.h
_WRAPPER_MAGIC, _DEVICE_LINKED_VERSION = 0x466243B1, 2
_ADDEND_OFFSET, _DATA_OFFSET, _VALUE_OFFSET = 16, 8, 8


class References(NamedTuple):
    pointers: List[Tuple[int, int]]  # the file offset and the value of each stored address, which can be updated
    exported: Set[int]  # the addresses that dynamic symbols name
    device_linked: Set[int]  # the addresses of the fatbins that the device linker produced

    def fixed(self, fatbins: Iterable[int]) -> Set[int]:
        """Return the addresses that must not change. Instructions may hold that of a fatbin that has no pointer."""
        addresses, targets = set(fatbins), {address for _, address in self.pointers}
        if not targets | self.exported <= addresses:
            raise UnsupportedError("it refers to an address inside a fatbin")
        return (addresses - targets) | self.exported


def find_references(elf: Elf) -> References:
    """Host code registers each fatbin through a wrapper, whose pointer is in the wrapper itself or in a relocation."""
    if elf.header.machine not in _RELATIVE_BY_MACHINE:
        raise UnsupportedError("it is neither an x86-64 nor an AArch64 file")
    sections = [elf.by_name[name] for name in (LINKED, RELOCATABLE) if name in elf.by_name]
    ranges = [range(section.address, section.address + section.size) for section in sections]

    def is_gpu_code(address: int) -> bool:
        return any(address in each for each in ranges)

    pointers, device_linked = [], set()
    relocated: Dict[int, int] = {}
    for offset, (place, kind, addend) in _table_records(elf, SHT_RELA, _RELA):
        if kind == _RELATIVE_BY_MACHINE[elf.header.machine] and is_gpu_code(addend):
            pointers.append((offset + _ADDEND_OFFSET, addend))
            relocated[place] = addend
    for offset, address, version, data in _wrappers(elf):
        if is_gpu_code(data):
            pointers.append((offset + _DATA_OFFSET, data))
        if version == _DEVICE_LINKED_VERSION:
            device_linked.add(relocated.get(address + _DATA_OFFSET, data))
    symbols = (symbol for _, symbol in _table_records(elf, SHT_DYNSYM, _SYMBOL))
    return References(pointers, {value for index, value in symbols if index and is_gpu_code(value)}, device_linked)


def table_pointers(elf: Elf) -> List[Tuple[int, int]]:
    """Return the file offset and the value of each entry in the dynamic section that locates a symbol table."""
    entries = _table_records(elf, SHT_DYNAMIC, _DYNAMIC)
    return [(offset + _VALUE_OFFSET, value) for offset, (tag, value) in entries if tag in _TABLE_TAGS]


def _table_records(elf: Elf, kind: int, layout: Struct) -> Iterator[Tuple[int, Tuple[int, ...]]]:
    for table in elf.sections:
        if table.kind == kind and table.flags & SHF_ALLOC:
            offsets = range(table.offset, table.offset + table.size, layout.size)
            yield from zip(offsets, elf.records(layout, table.offset, table.size))


def _wrappers(elf: Elf) -> Iterator[Tuple[int, int, int, int]]:
    """Yield the file offset, address, version and pointer of each wrapper."""
    section = elf.by_name.get(WRAPPERS)
    position = 0
    while section and position + _WRAPPER.size <= section.size:
        magic, version, data = elf.unpack(_WRAPPER, section.offset + position)
        if magic == _WRAPPER_MAGIC:
            yield section.offset + position, section.address + position, version, data
        elif magic:
            raise UnsupportedError(f"{WRAPPERS} has unknown data at byte {position}")
        position += _WRAPPER.size if magic else 8
