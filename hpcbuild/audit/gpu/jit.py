"""States the driver that each `jit` verdict depends on."""

from collections import defaultdict
from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext
from hpcbuild.audit.gpu.coverage import oldest_driver
from hpcbuild.cuda.drivers import MIN_DRIVER_BY_CUDA_MAJOR, describe_driver

_OLDEST_KNOWN_DRIVER = min(MIN_DRIVER_BY_CUDA_MAJOR.values())
_MAX_NAMES = 20  # a package can have thousands of PTX files


def jit_drivers(context: AuditContext, path: str) -> dict[str, int]:
    """Return the oldest driver that can compile a file's PTX, for each GPU on which its verdict is `jit`."""
    code, toolkit_driver = context.artifact.all_gpu_code[path], context.toolkit_requirement(path)[1]
    return {
        str(gpu): max(_OLDEST_KNOWN_DRIVER, toolkit_driver, oldest_driver(code, gpu.number))
        for gpu, coverage in context.coverage[path].items()
        if coverage.verdict == "jit"
    }


def jit_notes(context: AuditContext) -> Iterator[str]:
    """Yield one note for each driver version, with the files whose PTX requires it."""
    files = defaultdict(list)
    for path in context.coverage:
        if drivers := jit_drivers(context, path):
            files[max(drivers.values())].append(context.artifact.display_path(path))
    for driver in sorted(files, reverse=True):
        names, others = ", ".join(files[driver][:_MAX_NAMES]), len(files[driver]) - _MAX_NAMES
        names += f" and {others} more" if others > 0 else ""
        yield f"The jit verdicts of these files require {describe_driver(driver)}: {names}."
