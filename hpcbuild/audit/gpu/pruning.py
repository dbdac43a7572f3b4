"""Estimates how much smaller pruning would make each file."""

from collections.abc import Iterator

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.formats.fatbin import CodeObject, GpuCode
from hpcbuild.audit.gpu.coverage import gpu_coverage
from hpcbuild.cuda.sm import SmList
from hpcbuild.pruner.targets import CUBIN, PTX, Target, needed
from hpcbuild.util.units import format_size

# The pruner removes whole multiples of a segment's alignment, which is 2 MiB in NVIDIA's libraries.
_MIN_BYTES = 2 << 20


def savings(artifact: Artifact, gpus: SmList) -> dict[str, int]:
    """Return the size of the GPU code that these GPUs would not load, for each linked file that has much of it."""
    sizes = {
        path: _unused_bytes(elf.gpu_code, [gpu.number for gpu in gpus])
        for path, elf in artifact.binaries.items()
        if elf.gpu_code and elf.needed
    }
    return {path: size for path, size in sizes.items() if size >= _MIN_BYTES}


def pruning_notes(artifact: Artifact, gpus: SmList, prunable_bytes: int) -> Iterator[str]:
    if pruned := sum(bool(code.pruned) for code in artifact.gpu_code.values()):
        yield f"Files that were pruned, and are therefore modified copies: {pruned}."
    if prunable_bytes:
        yield f"Pruning to SM {gpus} would save about {format_size(prunable_bytes)}. See `hpcbuild prune-sm --help`."


def _unused_bytes(code: GpuCode, gpus: list[int]) -> int:
    verdicts = {gpu_coverage(code, gpu).verdict for gpu in gpus}
    if verdicts <= {"none"} or (code.relocatable and "jit" in verdicts):  # the pruner leaves these files unchanged
        return 0
    kept = 0
    for sizes in code.linked_sizes.values():
        targets = needed({*map(_target, sizes)}, gpus)
        kept += sum(size for each, size in sizes.items() if _target(each) in targets)
    return sum(code.sizes.values()) - kept


def _target(code: CodeObject) -> Target:
    return Target(PTX if code.ptx_version else CUBIN, code.sm.number, code.sm.suffix)
