"""Reads the dynamic linking information and the GPU code of an ELF file.

pyelftools is not used, because importing it takes longer than this module needs for a gigabyte, and because it trusts
the counts in a file. The tests compare the two readers.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from struct import Struct
from typing import NamedTuple

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.fatbin import SECTIONS, GpuCode, read_gpu_code
from hpcbuild.audit.formats.foreign_elf import read_foreign_elf
from hpcbuild.audit.formats.named_libraries import CALLER_SONAME, read_named_libraries
from hpcbuild.audit.formats.python_files import may_be_extension, requires_numpy_1
from hpcbuild.audit.formats.symbols import Symbols
from hpcbuild.pruner import marker

MAGIC = b"\x7fELF"
MACHINES = {62: "x86_64", 183: "aarch64", 21: "powerpc64le"}
CUBIN = "cubin"

_HEADER = Struct("<4xBB10xHH12xQQ6xHHHHH")
_SEGMENT = Struct("<IIQQ8xQ16x")
_SECTION = Struct("<II16xQQI20x")
_DYN = Struct("<qQ")
_VERNEED, _VERNAUX = Struct("<2xHIII"), Struct("<4xHHII")
_PROPERTY, _NOTE_HEADER_BYTES = Struct("<III"), 16  # type, size of the data, and its first word
_VERDEF, _VERDAUX = Struct("<4xH6xII"), Struct("<I")

_EM_CUDA, _ET_EXEC, _ET_DYN, _ET_CORE = 190, 2, 3, 4
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_PROPERTY = 1, 2, 3, 0x6474E553
_PT_GNU_STACK, _PF_X = 0x6474E551, 1
_X86_ISA_1_NEEDED = 0xC0008002
_SHT_NOBITS, _SHN_XINDEX = 8, 0xFFFF
_DT_NEEDED, _DT_STRTAB, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 14, 15, 29
_DT_FLAGS_1, _DT_VERDEF, _DT_VERNEED = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_DF_1_NODEFLIB, _VER_FLG_WEAK = 0x800, 2
_MAX_ENTRIES = 4096  # far more libraries or symbol versions than any real file has


@dataclass(frozen=True, slots=True)
class Elf:
    machine: str = ""  # empty for files that a GPU host never loads, such as 32-bit code and debug symbols
    interpreter: str | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: str | None = None
    runpath: str | None = None
    nodeflib: bool = False  # DF_1_NODEFLIB: ld.so.cache and the default directories are not searched
    versions_needed: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by library
    versions_defined: frozenset[str] = frozenset()
    gpu_code: GpuCode | None = None
    foreign_machine: str = ""  # the architecture, if that is why `machine` is empty
    needs_executable_stack: bool = False
    x86_level: int = 0  # the x86-64 level that it is marked as needing, from 1 to 4, or 0 without a mark
    cpu_flags: tuple[str, ...] = ()  # those of each kind of compilation unit, if all of them go beyond the baseline
    named_libraries: tuple[str, ...] = ()  # what it passes to dlopen; read only from a few well-known libraries
    requires_numpy_1: bool = False
    symbols: Symbols | None = None  # None if they were not read, or if their tables are invalid or too large

    @property
    def is_executable(self) -> bool:
        return bool(self.interpreter) and not self.soname  # libc has an interpreter too


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class _Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int


def read_elf(file: BoundedReader, *, symbols: bool = False) -> Elf:
    if file.read(4, 2, "the ELF header") in (b"\1\1", b"\1\2", b"\2\2"):
        return _foreign(file)
    elf_class, byte_order, kind, machine, segments_offset, sections_offset, *sizes = file.unpack(
        _HEADER, 0, "the ELF header"
    )
    segment_size, segment_count, section_size, section_count, names_index = sizes
    if (elf_class, byte_order) != (2, 1):
        raise CorruptError("the ELF header has an invalid class or byte order")
    if machine not in MACHINES:
        return Elf(CUBIN) if machine == _EM_CUDA else _foreign(file)
    if kind == _ET_CORE:
        return Elf()
    if (segment_count and segment_size != _SEGMENT.size) or (sections_offset and section_size != _SECTION.size):
        raise CorruptError("the ELF header has an invalid program header or section header size")

    sections = _read_sections(file, sections_offset, section_count, names_index) if sections_offset else {}
    if any(sections[name].kind == _SHT_NOBITS for name in (".text", ".dynamic") if name in sections):
        return Elf()
    linked, relocatable, pruning_marker = (
        file.slice(sections[name].offset, sections[name].size, name) if name in sections else None
        for name in (*SECTIONS, marker.SECTION)
    )
    elf = Elf(MACHINES[machine], gpu_code=read_gpu_code(linked, relocatable, pruning_marker))
    if kind not in (_ET_EXEC, _ET_DYN):
        return elf
    table = file.read(segments_offset, segment_count * _SEGMENT.size, "the program header table")
    segments = [*map(_Segment._make, _SEGMENT.iter_unpack(table))]
    elf = replace(elf, needs_executable_stack=_needs_executable_stack(elf.machine, segments))
    elf = _with_dynamic_section(replace(elf, x86_level=_x86_level(file, segments)), file, segments, symbols)
    if elf.machine == "x86_64" and not sections.keys().isdisjoint((".debug_info", ".zdebug_info", ".GCC.command.line")):
        from hpcbuild.audit.formats.compiler_flags import read_cpu_flags  # most files are stripped

        is_program = elf.is_executable or kind == _ET_EXEC
        elf = replace(elf, cpu_flags=read_cpu_flags(named_sections(file), is_program=is_program))
    if re.match(CALLER_SONAME, elf.soname or "") and (rodata := named_sections(file).get(".rodata")):
        return replace(elf, named_libraries=read_named_libraries(rodata))
    if kind == _ET_DYN and not elf.interpreter and may_be_extension(elf.soname):
        rodata = named_sections(file).get(".rodata")
        return replace(elf, requires_numpy_1=bool(rodata and requires_numpy_1(rodata)))
    return elf


def named_sections(file: BoundedReader) -> dict[str, BoundedReader]:
    """Return the sections of a 64-bit ELF file that lie in the file. Others only reserve memory."""
    *_, offset, _, _, _, count, names_index = file.unpack(_HEADER, 0, "the ELF header")
    sections = _read_sections(file, offset, count, names_index) if offset else {}
    return {name: file.slice(s.offset, s.size, name) for name, s in sections.items() if s.offset + s.size <= file.size}


def _foreign(file: BoundedReader) -> Elf:
    machine, interpreter = read_foreign_elf(file)
    return Elf(foreign_machine=machine, interpreter=interpreter)


def _needs_executable_stack(machine: str, segments: list[_Segment]) -> bool:
    """Without a PT_GNU_STACK segment, glibc assumes that it does on x86-64, and that it does not on AArch64."""
    return next((bool(s.flags & _PF_X) for s in segments if s.kind == _PT_GNU_STACK), machine == "x86_64")


def _x86_level(file: BoundedReader, segments: list[_Segment]) -> int:
    """Read the note that GCC writes with -mneeded. Each property is padded to 8 bytes, and each level is one bit."""
    for segment in (segment for segment in segments if segment.kind == _PT_GNU_PROPERTY):
        offset, end = segment.offset + _NOTE_HEADER_BYTES, min(segment.offset + min(segment.size, 4096), file.size)
        while offset + _PROPERTY.size <= end:
            kind, size, levels = file.unpack(_PROPERTY, offset, "a GNU property")
            if kind == _X86_ISA_1_NEEDED:
                return int(levels & 0xF).bit_length()
            offset += 8 + (size + 7) // 8 * 8
    return 0


def _read_sections(file: BoundedReader, offset: int, count: int, names_index: int) -> dict[str, _Section]:
    # A count or index that is too large for the ELF header is stored in the first section header.
    first = _Section._make(file.unpack(_SECTION, offset, "the section header table"))
    table = file.read(offset, (count or first.size) * _SECTION.size, "the section header table")
    sections = [*map(_Section._make, _SECTION.iter_unpack(table))]
    names_index = first.link if names_index == _SHN_XINDEX else names_index
    if names_index >= len(sections):
        raise CorruptError("the index of the section name table is out of range")
    names = file.slice(sections[names_index].offset, sections[names_index].size, "the section name table")
    return {names.string(section.name): section for section in sections} if names_index else {}


def _with_dynamic_section(elf: Elf, file: BoundedReader, segments: list[_Segment], symbols: bool) -> Elf:
    """Add the dynamic section's fields. Like ld.so, use segments, because a file can run without section headers."""
    load_segments = [
        (s.address, file.slice(s.offset, s.size, "a segment")) for s in segments if s.kind == _PT_LOAD and s.size
    ]
    by_kind = {segment.kind: segment for segment in segments if segment.size}
    if _PT_DYNAMIC not in by_kind:
        return elf

    def reader_at(address: int) -> BoundedReader:
        for start, segment in load_segments:
            if start <= address < start + segment.size:
                return segment.slice(address - start, start + segment.size - address, "a segment")
        raise CorruptError("the dynamic section points outside the file")

    entries = list(
        _dynamic_entries(file.slice(by_kind[_PT_DYNAMIC].offset, by_kind[_PT_DYNAMIC].size, "the dynamic section"))
    )
    tags = dict(entries)

    def string_at(offset: int) -> str:
        return reader_at(tags.get(_DT_STRTAB, -1)).string(offset)

    soname, rpath, runpath = (string_at(tags[t]) if t in tags else None for t in (_DT_SONAME, _DT_RPATH, _DT_RUNPATH))
    needed = _versions_needed(reader_at(tags[_DT_VERNEED]), string_at) if _DT_VERNEED in tags else {}
    defined = _versions_defined(reader_at(tags[_DT_VERDEF]), string_at) if _DT_VERDEF in tags else {}
    if symbols:
        from hpcbuild.audit.formats.symbol_reader import read_symbols  # the audit of a single file does not need it

        versions = defined | {index: name for each in needed.values() for index, name, _ in each}
        with suppress(CorruptError):
            elf = replace(elf, symbols=read_symbols(elf.machine, tags, reader_at, versions))
    return replace(
        elf,
        interpreter=file.string(by_kind[_PT_INTERP].offset) if _PT_INTERP in by_kind else None,
        soname=soname,
        needed=tuple(string_at(value) for tag, value in entries if tag == _DT_NEEDED),
        rpath=rpath if runpath is None else None,
        runpath=runpath,
        nodeflib=bool(tags.get(_DT_FLAGS_1, 0) & _DF_1_NODEFLIB),
        versions_needed={
            library: frozenset(name for _, name, is_weak in each if not is_weak) for library, each in needed.items()
        },
        versions_defined=frozenset(defined.values()),
    )


def _dynamic_entries(section: BoundedReader) -> Iterator[tuple[int, int]]:
    count = min(section.size // _DYN.size, _MAX_ENTRIES)
    for tag, value in _DYN.iter_unpack(section.read(0, count * _DYN.size, "the dynamic section")):
        if not tag:
            return
        yield tag, value


def _linked_records(table: BoundedReader, layout: Struct, offset: int = 0) -> Iterator[tuple[int, ...]]:
    """Yield the offset and fields of each record in a linked list whose last field is the next relative offset."""
    for _ in range(_MAX_ENTRIES):
        *fields, next_offset = table.unpack(layout, offset, "the symbol version table")
        yield offset, *fields
        if not next_offset:
            return
        offset += next_offset
    raise CorruptError("the symbol version table is not terminated")


def _versions_needed(table: BoundedReader, string_at: Callable[[int], str]) -> dict[str, set[tuple[int, str, bool]]]:
    """Return the index and name of each version, and whether it is weak, by library."""
    return {
        string_at(library): {
            (index, string_at(name), bool(flags & _VER_FLG_WEAK))
            for _, flags, index, name in _linked_records(table, _VERNAUX, offset + first)
        }
        for offset, count, library, first in _linked_records(table, _VERNEED)
        if count
    }


def _versions_defined(table: BoundedReader, string_at: Callable[[int], str]) -> dict[int, str]:
    return {
        index: string_at(table.unpack(_VERDAUX, offset + first, "the symbol version table")[0])
        for offset, index, first in _linked_records(table, _VERDEF)
    }
