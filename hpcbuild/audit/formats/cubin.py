"""Reads a cubin, which is an ELF file for the GPU.

The header flags are those in LLVM's BinaryFormat/ELF.h. NVIDIA does not publish the rest, which was read from the
output of nvcc 12.9 and 13.0.
"""

import re
from collections.abc import Iterator
from struct import Struct

from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.elf import named_sections
from hpcbuild.audit.formats.kernel_body import Body
from hpcbuild.cuda.sm import Sm

_HEADER = Struct("<8xB7xH2xI24xI")  # ABI version, file type, version and flags
_ET_REL = 1
_NEW_ABI = 8  # for SM 100 and later, and for every SM since CUDA 13
_ARCH_SPECIFIC_OLD_ABI, _ARCH_SPECIFIC_NEW_ABI = 0x800, 0x8
_ARCH_SPECIFIC_ATTRIBUTE = b"\x02\x09\x01\x00"  # CUDA 13 starts .nv.compat with it, instead of setting the flag
_CODE, _PARAMETERS = ".text.", ".nv.constant0."  # followed by a function's name. Only a kernel has parameters

# From SM 70 on, an instruction has 16 bytes, and its lowest 9 bits select the operation.
_FIRST_KNOWN_SM, _INSTRUCTION_BYTES, _OPCODE_MASK = 70, 16, 0x1FF
_WRITES = {0x17F, 0x185, 0x186, 0x188, 0x18E, 0x1A8, 0x1AE}  # 256-bit STG, ST, STG, STS, RED, ATOMG, LDGSTS
# Memory instructions have the highest opcodes. A stub may have LD, LDG, LDC, LDL, STL, SHFL, LDCU and S2UR.
_MAY_WRITE = set(range(0x160, 0x200)) - {0x180, 0x181, 0x182, 0x183, 0x187, 0x189, 0x1AC, 0x1C3}
_CALL_ABSOLUTE = 0x143


class Cubin:
    def __init__(self, file: BoundedReader) -> None:
        self._abi, self._type, self._version, self._flags = file.unpack(_HEADER, 0, "the ELF header")
        self._sections = named_sections(file)
        if sum(self._sections[_CODE + name].size for name in self.functions) > file.size:
            raise CorruptError("the functions of the cubin overlap")

    @property
    def sm(self) -> Sm:
        if self._abi < _NEW_ABI:
            number, is_specific = self._flags & 0xFF, self._flags & _ARCH_SPECIFIC_OLD_ABI
        else:
            number = self._flags >> 8 & 0xFF
            is_specific = self._flags & _ARCH_SPECIFIC_NEW_ABI or self._head(".nv.compat").startswith(
                _ARCH_SPECIFIC_ATTRIBUTE
            )
        if number < 10:
            raise CorruptError("the ELF header of the cubin has no valid SM")
        # Only the recorded command line tells 100f from 100. The two load on the same GPUs.
        is_family = f"sm_{number}f".encode() in self._head(".note.nv.tkinfo")
        return Sm(number, "a" if is_specific else "f" if is_family else "")

    @property
    def cuda_major(self) -> int:
        """The major version of the toolkit that compiled it, or 0 if it is unknown."""
        if self._abi < _NEW_ABI:
            return int(self._version // 10) if self._version < 130 else 0  # 129 for CUDA 12.9
        release = re.search(rb"release ([0-9]{2})\.", self._head(".note.nv.tkinfo"))
        return int(release[1]) if release else 0

    @property
    def functions(self) -> list[str]:
        return [name.removeprefix(_CODE) for name in self._sections if name.startswith(_CODE)]

    def kernels(self) -> Iterator[tuple[str, Body]]:
        functions, is_known = self.functions, self.sm.number >= _FIRST_KNOWN_SM
        kernels = [name for name in functions if _PARAMETERS + name in self._sections]
        # Without functions in other sections or files, an absolute call goes to the driver's printf or assert.
        unknown = _MAY_WRITE | ({_CALL_ABSOLUTE} if self._type == _ET_REL or kernels != functions else set())
        for name in kernels:
            opcodes = _opcodes(self._sections[_CODE + name]) if is_known else set()
            is_stub = opcodes and not opcodes & unknown
            yield name, Body.WORKS if opcodes & _WRITES else Body.STUB if is_stub else Body.UNKNOWN

    def _head(self, name: str) -> bytes:
        section = self._sections.get(name)
        return section.read(0, min(section.size, 4096), name) if section else b""


def _opcodes(code: BoundedReader) -> set[int]:
    instructions = code.read(0, code.size - code.size % _INSTRUCTION_BYTES, code.name)
    return {word & _OPCODE_MASK for word in set(memoryview(instructions).cast("H")[:: _INSTRUCTION_BYTES // 2])}
