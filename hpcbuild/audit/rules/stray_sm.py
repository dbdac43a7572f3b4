"""Reports device-code components that have cubins for SMs outside the image's SM list, or no GPU code at all."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import USE_SM_LIST_HINT
from hpcbuild.audit.waivers import built_in_waiver
from hpcbuild.cuda.sm import Sm, SmList

REASON = "If a component's GPU code does not match the SM list, its build will probably ignore other SM lists too."
REQUIRES = "files"


def check(context: AuditContext) -> Iterator[Violation]:
    artifact, manifest = context.artifact, context.artifact.manifest
    if not manifest:
        return
    owners = {path: component for path in artifact.gpu_code if (component := artifact.device_code_component(path))}
    for component in manifest.components:
        is_installed = component.device_code and artifact.tree.resolve(component.prefix)
        if is_installed and component not in owners.values():
            yield Violation(
                "warning", component.prefix, f"{component.name} is marked as device-code, but has no GPU code."
            )
    for path, component in owners.items():
        extra = SmList(set(artifact.gpu_code[path].cubins) - {*map(Sm.of, manifest.sm)})
        if extra and all(coverage.verdict == "native" for coverage in context.coverage[path].values()):
            message = f"{component.name} was built for SM {extra}, which is not in the SM list."
            yield Violation("warning", path, f"{message} {USE_SM_LIST_HINT}", waiver=built_in_waiver("stray-sm", path))
