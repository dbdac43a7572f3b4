"""Selects the files whose kernels the audit compares: small ones, our own, and with `--deep` all of them."""

from collections.abc import Callable, Iterator

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.context import AuditContext
from hpcbuild.audit.formats.fatbin import KernelComparison
from hpcbuild.audit.reading.unpacking import SMALL_CODE_BYTES, is_small, unpacking
from hpcbuild.audit.waivers import built_in_waiver
from hpcbuild.util.units import format_size


def read_with_kernels(read: Callable[[], Artifact], *, deep: bool = False, can_repeat: bool = True) -> Artifact:
    """Read an input, and read it again if that skipped large files of its device-code components.

    Only the manifest tells which files those are, and it is in the last layer.
    """
    with unpacking(lambda path: deep):
        artifact = read()
    skipped = {path for path, code in artifact.all_gpu_code.items() if not code.kernels and _is_own(artifact, path)}
    if deep or not (skipped and can_repeat):
        return artifact
    del artifact  # so that only one tree is in memory
    with unpacking(skipped.__contains__):
        return read()


def kernel_waiver(artifact: Artifact, path: str) -> str | None:
    """A waiver of partial-sm covers missing-kernel too, because it says that the file selects its kernels by GPU."""
    rules = ("missing-kernel", "partial-sm")
    return next(filter(None, (artifact.waiver(rule, path) or built_in_waiver(rule, path) for rule in rules)), None)


def compared_kernels(context: AuditContext, path: str) -> KernelComparison | None:
    """Ignore what the layer cache has from an earlier deep audit, so that the cache never changes a report."""
    code = context.artifact.all_gpu_code[path]
    return code.kernels if context.deep or is_small(code) or _is_own(context.artifact, path) else None


def depth_notes(context: AuditContext) -> Iterator[str]:
    comparisons = {path: compared_kernels(context, path) for path in context.artifact.all_gpu_code if context.gpus}
    if skipped := sum(not each for each in comparisons.values()):
        yield (
            f"Files that were not checked for missing kernels, because they have over {format_size(SMALL_CODE_BYTES)} "
            f"of GPU code: {skipped}. Pass --deep to `hpcbuild audit` to unpack them."
        )
    if paths := [path for path, each in comparisons.items() if each and not each.is_complete]:
        names = ", ".join(map(context.artifact.display_path, paths))
        yield f"Some GPU code in these files could not be unpacked, and was not checked for missing kernels: {names}."


def _is_own(artifact: Artifact, path: str) -> bool:
    return bool(artifact.device_code_component(path)) and not kernel_waiver(artifact, path)
