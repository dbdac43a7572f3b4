"""Reports NVIDIA driver libraries that are installed in the image."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import has_driver_library_name, is_stub, reachable_libraries

REASON = "Driver libraries must match the host's kernel module, so they are mounted from the host at run time."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    def is_driver(path: str) -> bool:
        return has_driver_library_name(context, path) and not is_stub(context, path)

    reachable = dict(reachable_libraries(context, is_driver, "a driver library"))
    yield from reachable.values()
    for path in filter(is_driver, context.artifact.binaries):
        # Allow NVIDIA's forward-compatibility package, which the container toolkit enables only when it is needed.
        if path not in reachable and "/compat/" not in path:
            yield Violation("warning", path, "is a driver library outside the search path. Remove it from the image.")
