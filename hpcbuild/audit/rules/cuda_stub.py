"""Reports CUDA stub libraries that the dynamic loader can find."""

from collections.abc import Iterator

from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.rule_helpers import is_stub, reachable_libraries

REASON = "Stub libraries are only for linking. If a stub is loaded instead of the real library, every call fails."
REQUIRES = "rootfs"


def check(context: AuditContext) -> Iterator[Violation]:
    return (
        violation
        for _, violation in reachable_libraries(context, lambda path: is_stub(context, path), "a stub library")
    )
