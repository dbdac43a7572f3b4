"""Reports code that loads on a GPU, but lacks kernels that work on other GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.formats.fatbin import KernelGroup
from hpcbuild.audit.gpu.coverage import preferred_code
from hpcbuild.audit.gpu.deep import compared_kernels, kernel_waiver
from hpcbuild.cuda.sm import Sm, SmList

REASON = "A kernel that is missing or only a stub aborts or does nothing. This is harmless if it is never launched."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    for path in context.artifact.all_gpu_code:
        comparison = compared_kernels(context, path)
        gpus: dict[tuple[KernelGroup, ...], list[Sm]] = defaultdict(list)
        for gpu in context.gpus:
            if comparison and (groups := _lacking(comparison.groups, gpu.number, context.driver)):
                gpus[groups].append(gpu)
        for groups, sms in gpus.items():
            # Only a warning, because the host code may never launch these kernels on that GPU.
            yield Violation(
                "warning", path, _message(groups, SmList(sms)), waiver=kernel_waiver(context.artifact, path)
            )


def _lacking(groups: Sequence[KernelGroup], gpu: int, driver: int | None) -> tuple[KernelGroup, ...]:
    """Return the kernels that the GPU lacks, unless it has others in their place, so that the file selects by GPU."""
    loaded = [(group, preferred_code(group.fatbin, gpu, driver)) for group in groups]
    lacking = tuple(group for group, code in loaded if code and code <= group.lacking)
    better_sms = {code.sm for group in lacking for code in group.working}
    has_own_kernels = any(
        code & group.working and better_sms & {other.sm for other in group.lacking} for group, code in loaded
    )
    return () if has_own_kernels else lacking


def _message(groups: Sequence[KernelGroup], gpus: SmList) -> str:
    count, example = sum(group.count for group in groups), groups[0].example
    kernels = f"the kernel {example}, which works" if count == 1 else f"{count} kernels, such as {example}, that work"
    working = SmList(code.sm for group in groups for code in group.working)
    return (
        f"its code for SM {gpus} has no working version of {kernels} for SM {working}. Architecture guards, such as "
        f"`#if __CUDA_ARCH__`, leave nothing or only a trap, an assert or a printf. Use a build that supports "
        f"SM {gpus}, or waive this finding if the program checks the GPU before each such launch."
    )
