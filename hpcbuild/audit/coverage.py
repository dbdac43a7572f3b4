"""Whether one file's GPU code runs on one GPU."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from hpcbuild.audit.elf import Elf
from hpcbuild.audit.fatbin import Code, Container, GpuCode
from hpcbuild.cuda import drivers
from hpcbuild.cuda.compat import Fit, fit

Verdict = Literal["native", "jit", "partial", "none"]

_RUNTIME_LIBRARY = re.compile(r"lib(?:cudart|cublas|cublasLt|nvrtc|nvJitLink)\.so\.([0-9]{2})\b")


@dataclass(frozen=True)
class Coverage:
    verdict: Verdict
    lacking: int  # containers with nothing for the GPU
    total: int


def toolkit_major(elf: Elf) -> int | None:
    """As far as the file shows it: by the CUDA libraries that it links, or by its PTX."""
    majors = [int(match[1]) for name in (*elf.needed, elf.soname or "") if (match := _RUNTIME_LIBRARY.match(name))]
    containers = elf.gpu_code.containers if elf.gpu_code else ()
    majors += [drivers.origin_of_ptx(code.isa)[0] for container in containers for code in container.ptx if code.isa]
    return max(majors, default=None)


def driver_for(code: Code) -> int:
    return max(drivers.ZSTD if code.zstd else 0, drivers.origin_of_ptx(code.isa)[1] if code.isa else 0)


def cover(code: GpuCode, gpu: int, driver: int | None = None, floor: int = 0) -> Coverage:
    """Each container is judged alone: a union over the file would hide an object that lacks the SM."""

    def usable(entries: Iterable[Code]) -> list[Code]:
        return [entry for entry in entries if driver is None or driver >= max(floor, driver_for(entry))]

    def fits(containers: Mapping[Container, int]) -> Counter[Fit]:
        return Counter(
            fit((c.sm for c in usable(container.cubins)), (c.sm for c in usable(container.ptx)), gpu)
            for container in Counter(containers).elements()
        )

    found = fits(code.containers)
    if found["none"] == found.total():
        return Coverage("none", found.total(), found.total())
    # The device linker passes over an object that lacks the SM, and still writes a cubin for it.
    objects = fits(code.relocatable)
    if code.has_lto_ir or objects["none"] == objects.total():  # pruned after the link, as in TensorFlow
        objects.clear()
    if lacking := found["none"] or objects["none"]:
        return Coverage("partial", lacking, (found if found["none"] else objects).total())
    return Coverage("jit" if found["jit"] else "native", 0, found.total())
