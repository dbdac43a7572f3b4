"""Reads the flags that select x86-64 instructions, as far as the compiler recorded them in an ELF file.

GCC records them with -g and with -frecord-gcc-switches. Clang needs -grecord-command-line or -frecord-command-line.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from struct import Struct

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.dwarf import Dwarf

_CPU_FLAG = re.compile(r"(?<!\S)-m(?:arch=[\w.-]+|(?:no-)?(?:a[mv]x|bmi|f16c|fma|gfni|sse4|ssse3|xop)[\w.-]*)(?!\S)")
# The defaults of distributions, which every GPU host runs. Only GCC records what `native` stood for.
_BASELINE = re.compile(r"-march=(x86-64(-v2)?|nocona|core2|native)|-mno-.*")
# Units that say nothing about the file's own code: assembly, the link step of LTO, libgcc and glibc's startup files.
_TOOLCHAIN_UNIT = re.compile(
    r"^(GNU AS|GNU GIMPLE|NASM|yasm) | -fbuilding-libgcc| -fmerge-all-constants -frounding-math"
)
_SYMBOL, _SYMBOL_START, _GLOBAL_FUNCTION = Struct("<8xQ8x"), Struct("<IB"), 0x12
_CPU_DETECTION = b"__cpu_model"  # what __builtin_cpu_supports and target_clones read
_MAX_COMMAND_LINES_BYTES, _MAX_FLAG_SETS, _MAX_NAMES = 1 << 20, 64, 64


def read_cpu_flags(sections: Mapping[str, BoundedReader], *, is_program: bool) -> tuple[str, ...]:
    """Return the distinct flags of the compilation units, or nothing if the file may run on any CPU.

    One unit for the baseline is enough for that, since it may choose among the others. Most files have only such
    units, so the first one ends the search. In a program, the unit of `main` decides, because it always runs.
    """
    found: dict[str, None] = {}
    try:
        for producer in _producers(sections, is_program):
            flags = _CPU_FLAG.findall(producer)
            found[" ".join(flags)] = None
            if all(map(_BASELINE.fullmatch, flags)) or len(found) > _MAX_FLAG_SETS:
                return ()
    except CorruptError:  # the loader reads none of these sections, so the file is not damaged
        return ()
    return () if found and _CPU_DETECTION in _symbol_names(sections) else tuple(found)


def _producers(sections: Mapping[str, BoundedReader], is_program: bool) -> Iterator[str]:
    dwarf = Dwarf(sections)
    main = _address_of_main(sections) if is_program and ".debug_info" in sections else None
    unit = None if main is None else dwarf.unit_at(main)
    if unit is not None and _has_flags(producer := dwarf.producer(unit) or "") and not _TOOLCHAIN_UNIT.search(producer):
        yield producer
        return
    command_lines = _command_lines(sections[".GCC.command.line"]) if ".GCC.command.line" in sections else []
    yield from (line for line in command_lines if not _TOOLCHAIN_UNIT.search(line))
    for each in map(dwarf.producer, dwarf.units()):
        # A producer without flags counts as the baseline, unless the command lines have its flags.
        if each is not None and not _TOOLCHAIN_UNIT.search(each) and (_has_flags(each) or not command_lines):
            yield each


def _has_flags(producer: str) -> bool:
    return " -" in producer


def _command_lines(section: BoundedReader) -> list[str]:
    """Before GCC 11, each flag is a string of its own, and the linker merges those of all units.

    Each -march then stands for some units. Which of them had another flag is lost, so only -mno- flags count.
    """
    text = section.read(0, section.size, "the command lines") if section.size <= _MAX_COMMAND_LINES_BYTES else b""
    strings = text.decode(errors="replace").split("\0")
    disabled = " ".join(flag for flag in strings if flag.startswith("-mno-"))[:4096]
    merged = [f"{flag} {disabled}" for flag in dict.fromkeys(strings) if flag.startswith("-march=")]
    return [*(line for line in strings if _has_flags(line) and not line.startswith("-")), *merged]


def _symbol_names(sections: Mapping[str, BoundedReader]) -> bytes:
    with suppress(KeyError, CorruptError):
        return sections[".strtab"].read(0, sections[".strtab"].size, "the symbol names")
    return b""


def _address_of_main(sections: Mapping[str, BoundedReader]) -> int | None:
    """The linker may store the name as the end of a longer one."""
    with suppress(KeyError, CorruptError):
        symbols = sections[".symtab"].read(0, sections[".symtab"].size, "the symbol table")
        for _, name in zip(range(_MAX_NAMES), re.finditer(b"main\0", _symbol_names(sections)), strict=False):
            offset = symbols.find(_SYMBOL_START.pack(name.start(), _GLOBAL_FUNCTION))
            if offset % _SYMBOL.size == 0 and offset + _SYMBOL.size <= len(symbols):
                return int(_SYMBOL.unpack_from(symbols, offset)[0])
    return None
