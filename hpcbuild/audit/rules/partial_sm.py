"""Reports files in which only some compilation units have code for one of the requested GPUs."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT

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
            component = context.artifact.device_code_component(path)
            message = (
                f"no code{f' that driver {context.driver} can load' if context.driver else ''} for {', '.join(counts)}."
            )
            if component:
                yield Violation(
                    "error", path, f"{message} Part of {component.name} ignored the SM list. {USE_SM_LIST_HINT}"
                )
            else:
                yield Violation("warning", path, message)
