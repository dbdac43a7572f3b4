"""Reports NVIDIA driver libraries that are installed in the image."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import has_driver_library_name, is_stub, reachable_libraries

REASON = "Driver libraries must match the host's kernel module, so they are mounted when a container starts."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    def is_driver(path: str) -> bool:
        return has_driver_library_name(context, path) and not is_stub(context, path)

    reachable = dict(reachable_libraries(context, is_driver, "a driver library"))
    yield from reachable.values()
    for path in filter(is_driver, context.artifact.binaries):
        # NVIDIA's forward-compatibility package, which the container toolkit turns on only where it helps.
        if path not in reachable and "/compat/" not in path:
            yield Violation("warning", path, "is a driver library, though off the loader's path. Remove it.")
