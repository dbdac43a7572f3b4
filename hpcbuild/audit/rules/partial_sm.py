"""Reports files in which only some compilation units have code for one of the requested GPUs."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT

REASON = "Kernels of the parts that lack the SM fail. That is harmless only if a library picks its kernels by GPU."
REQUIRES = "files"


def check(case: Case) -> Iterator[Fault]:
    for path, by_gpu in case.coverage.items():
        counts = [
            f"SM {gpu} in {coverage.lacking} of {coverage.total} parts"
            for gpu, coverage in by_gpu.items()
            if coverage.verdict == "partial"
        ]
        if counts:
            component = case.subject.compiler_of(path)
            message = f"no code{f' that driver {case.driver} can load' if case.driver else ''} for {', '.join(counts)}."
            if component:
                yield Fault(
                    "error", path, f"{message} Some of {component.name} ignored the SM list. {USE_SM_LIST_HINT}"
                )
            else:
                yield Fault("warning", path, message)
