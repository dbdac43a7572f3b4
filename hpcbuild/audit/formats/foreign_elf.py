"""Identifies the ELF files that the audit does not parse: 32-bit code, and code for CPUs that have no NVIDIA GPU."""

from contextlib import suppress
from struct import Struct

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError

_NAMES = {3: "i386", 8: "mips", 20: "powerpc", 21: "powerpc64", 22: "s390x", 40: "arm", 62: "x32", 243: "riscv"}
_HEADER_32, _SEGMENT_32 = Struct("<28xI12xH"), Struct("<II24x")  # the table's offset and length; type and offset
_PT_INTERP = 3


def read_foreign_elf(file: BoundedReader) -> tuple[str, str | None]:
    """Return the architecture, and the interpreter of a little-endian 32-bit program, which a 64-bit host can run."""
    architecture, interpreter = "an unknown architecture", None
    with suppress(CorruptError):
        elf_class, byte_order = file.read(4, 2, "the ELF header")
        machine = int.from_bytes(file.read(18, 2, "the ELF header"), "little" if byte_order == 1 else "big")
        architecture = _NAMES.get(machine, architecture)
        if (elf_class, byte_order) == (1, 1):
            start, count = file.unpack(_HEADER_32, 0, "the ELF header")
            segments = dict(_SEGMENT_32.iter_unpack(file.read(start, count * _SEGMENT_32.size, "the segments")))
            interpreter = file.string(segments[_PT_INTERP]) if _PT_INTERP in segments else None
    return architecture, interpreter
