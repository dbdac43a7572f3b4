"""Reports files in which only some compilation units have code for one of the requested GPUs."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.gpu.coverage import gpu_coverage
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.audit.waivers import built_in_waiver

REASON = "Kernels without code for the SM fail to launch. This is harmless only if the library selects kernels by GPU."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    for path, by_gpu in context.coverage.items():
        counts = [
            f"SM {gpu} in {coverage.missing} of {coverage.total} compilation units"
            for gpu, coverage in by_gpu.items()
            if coverage.verdict == "partial"
        ]
        if counts:
            component = path in context.artifact.gpu_code and context.artifact.device_code_component(path)
            message = (
                f"no code{f' that driver {context.driver} can load' if context.driver else ''} for {', '.join(counts)}."
            )
            if component:
                message += f" Part of {component.name} ignored the SM list. {USE_SM_LIST_HINT}"
            waiver = None if _is_limited_by_driver(context, path) else built_in_waiver("partial-sm", path)
            yield Violation("error" if component else "warning", path, message, waiver=waiver)


def _is_limited_by_driver(context: AuditContext, path: str) -> bool:
    """Return whether the file has kernels for a GPU that the driver cannot load, which a library may still select."""
    code, by_gpu = context.artifact.all_gpu_code[path], context.coverage[path]
    return any(coverage.missing > gpu_coverage(code, gpu.number).missing for gpu, coverage in by_gpu.items())
