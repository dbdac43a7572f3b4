"""Reports device-code components that have cubins for SMs outside the image's SM list, or no GPU code at all."""

from collections.abc import Iterator

from hpcbuild.audit.context import Case, Fault
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.cuda.sm import Sm, SmList

REASON = "A component whose GPU code does not follow the SM list will not follow the next list either."
REQUIRES = "files"


def check(case: Case) -> Iterator[Fault]:
    subject, manifest = case.subject, case.subject.manifest
    if not manifest:
        return
    compilers = {path: component for path in subject.gpu_code if (component := subject.compiler_of(path))}
    for component in manifest.components:
        is_there = component.device_code and subject.tree.resolve(component.prefix)
        if is_there and component not in compilers.values():
            yield Fault("warning", component.prefix, f"{component.name} is marked as device code, and has none.")
    for path, component in compilers.items():
        extra = SmList(set(subject.gpu_code[path].cubins) - {*map(Sm.of, manifest.sm)})
        if extra and all(coverage.verdict == "native" for coverage in case.coverage[path].values()):
            yield Fault(
                "warning", path, f"{component.name} built for SM {extra}, which was not asked. {USE_SM_LIST_HINT}"
            )
