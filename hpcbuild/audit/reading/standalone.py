"""Reads the GPU code in a .cubin, .fatbin or .ptx file, which a program loads through the driver API."""

from dataclasses import replace

from hpcbuild.audit.formats import ptx
from hpcbuild.audit.formats.bounded_reader import BoundedReader, CorruptError
from hpcbuild.audit.formats.cubin import Cubin
from hpcbuild.audit.formats.elf import MAGIC as ELF_MAGIC
from hpcbuild.audit.formats.fatbin import MAGIC as FATBIN_MAGIC
from hpcbuild.audit.formats.fatbin import CodeObject, Fatbin, GpuCode, KernelComparison, read_fatbins, read_gpu_code
from hpcbuild.audit.formats.kernels import unpack_cubin
from hpcbuild.audit.reading.unpacking import with_kernels
from hpcbuild.audit.tree import LTO_IR, File


def scan_standalone(path: str, file: BoundedReader) -> File | None:
    """Go by the content, because the three suffixes are used loosely, and for other formats too."""
    head = file.read(0, min(file.size, ptx.HEADER_BYTES), "the header")
    try:
        if head.startswith(FATBIN_MAGIC):
            return _scan_fatbin(path, file)
        if head.startswith(ELF_MAGIC):
            cubin = Cubin(file)
            return _file(CodeObject(cubin.sm, None, False), file.size, cubin.cuda_major) if cubin.functions else None
    except CorruptError as error:
        return File(corruption=str(error), skipped_as="corrupt cubin and fatbin files")
    target = ptx.read_target(head)
    return _file(target, file.size) if target else None


def _file(code: CodeObject, size: int, cuda_major: int = 0) -> File:
    whole = GpuCode({Fatbin.of([code]): 1}, {}, {code.key: size}, False)
    return File(standalone=replace(whole, kernels=KernelComparison((), True), cuda_major=cuda_major))


def _scan_fatbin(path: str, file: BoundedReader) -> File:
    code = read_gpu_code(file, None)
    if not code or code.has_lto_ir:  # nvJitLink compiles LTO IR for the GPU that it finds
        return File(skipped_as=LTO_IR if code else None)
    return File(standalone=with_kernels(path, replace(code, cuda_major=_cuda_major(file)), lambda: [file]))


def _cuda_major(file: BoundedReader) -> int:
    """Read it from the first cubin, because the headers of a fatbin do not record it."""
    cubin = next((entry for entries, _ in read_fatbins(file) for entry in entries if not entry.code.ptx_version), None)
    try:
        return unpack_cubin(cubin).cuda_major if cubin else 0
    except CorruptError:
        return 0
